"""Conversations in files, and through a whole run."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import chats
from chats import CALL, SYSTEM, TOOLS, WITH_CALL, assistant, exchanges, make_chat_model, user
from fastppl import Scorer, report, score_corpus, select
from fastppl.errors import InputError, OutputError, UsageError
from helpers import assert_same_rows, random_texts, rows, write_jsonl, written

OTHER_CALL = {"type": "function", "function": {"name": "time", "arguments": {"zone": "CET"}}}
RECORDS = [
    {"messages": [SYSTEM, *exchanges("é", "b")], "tools": None},
    {"messages": WITH_CALL, "tools": TOOLS},
    {"messages": [user("When?"), assistant(None, tool_calls=[OTHER_CALL])], "tools": None},
    {"messages": [], "tools": None},
    {"messages": None, "tools": None},
]


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("chat"), template=chats.REASONING)


@pytest.fixture(scope="module")
def chat(chat_model):
    return Scorer(chat_model, ifd=True)


def as_sharegpt(path):
    spoken = [{"from": "human", "value": "é"}, {"from": "gpt", "value": "b"}]
    roles = "human", "function_call", "observation", "gpt"
    values = "Wet?", json.dumps(CALL["function"]), "rain", "Yes."
    called = [{"from": role, "value": value} for role, value in zip(roles, values, strict=True)]
    records = [
        {"Messages": spoken, "system": SYSTEM["content"]},
        {"Messages": called, "tools": json.dumps([tool["function"] for tool in TOOLS])},
    ]
    path.write_text(json.dumps(records + RECORDS[2:], indent=2))


def as_json_cells(path):
    with path.open("w", newline="") as file:
        cells = [[json.dumps(value) if value else "" for value in record.values()] for record in RECORDS]
        csv.writer(file).writerows([RECORDS[0], *cells[:3], ["[ ]", "null"], ["", "null"]])


def as_json_turns(path):
    """`datasets` stores turns so if their keys differ."""
    turns = [record["messages"] and list(map(json.dumps, record["messages"])) for record in RECORDS]
    lists = pa.array(turns, pa.list_(pa.string()))
    column = lists.cast(pa.list_(pa.json_()))
    pq.write_table(pa.Table.from_pylist(RECORDS).set_column(0, "messages", column), path)


WRITERS = {
    "padded.jsonl": lambda path: write_jsonl(path, pa.Table.from_pylist(RECORDS).to_pylist()),
    "a.jsonl": lambda path: write_jsonl(path, RECORDS),
    "sharegpt.json": as_sharegpt,
    "a.parquet": lambda path: pq.write_table(pa.Table.from_pylist(RECORDS), path),
    "a.arrow": lambda path: feather.write_feather(pa.Table.from_pylist(RECORDS), path),
    "json.parquet": as_json_turns,
    "a.csv": as_json_cells,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_scores_and_names_its_column(name, chat, tmp_path):
    WRITERS[name](tmp_path / name)
    score_corpus(chat, tmp_path / name, tmp_path / "run", text_column="messages")
    found = rows(tmp_path / "run")
    expected = chat.score([record["messages"] and record for record in RECORDS])
    assert found["status"].to_pylist() == ["ok"] * 3 + ["empty"] * 2
    assert found["tokens"] == expected["tokens"]
    np.testing.assert_allclose(found["nll"], expected["nll"], rtol=1e-6)
    named = "it has messages" if name == "a.csv" else "conversations in '.essages'.*--text-column .essages"
    with pytest.raises(InputError, match=named):
        score_corpus(chat, tmp_path / name)


def test_the_rows_of_a_table_give_the_same_scores_as_its_records(chat):
    records = RECORDS[:3]
    assert chat.score(pa.Table.from_pylist(records).to_pylist()) == chat.score(records)


@pytest.mark.parametrize(
    ("column", "turns"), [("content", exchanges("a", "b")), ("messages", [{"who": "a"}])]
)
def test_json_in_a_column_of_text_or_without_roles_stays_text(column, turns, scorer, tmp_path):
    text = json.dumps(turns)
    summary = score_corpus(scorer, write_jsonl(tmp_path / "a.jsonl", [{column: text}]), text_column=column)
    assert summary.tokens == len(text)


def test_a_run_that_took_a_conversations_json_for_text_goes_on_so(chat_model, tmp_path):
    text = json.dumps(exchanges("a", "b"))
    job = chat_model, write_jsonl(tmp_path / "a.jsonl", [{"messages": text}] * 2), tmp_path / "run"
    score_corpus(*job, text_column="messages", limit=1, json_conversations=False)
    manifest = json.loads((job[2] / "_run.json").read_text())
    del manifest["settings"]["json_conversations"]
    written(job[2] / "_run.json", json.dumps(manifest))
    assert score_corpus(*job, text_column="messages").tokens == 2 * len(text)
    job[1].touch()
    assert select(job[2], tmp_path / "kept", with_scores=True).overall.kept == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "messages"}, "no chat template. Pass --chat-template"),
        ({"text_column": "messages", "context": "Q"}, "--context is for plain text"),
        ({"text_column": "messages", "max_bytes": 9}, "--max-bytes is for plain text"),
        ({"text_column": "messages", "protocol": "gptq"}, "no conversations"),
        ({"turns": "last"}, "--turns is for conversations"),
        ({"chat_template": chats.CHATML}, "--chat-template is for conversations"),
        ({"ifd": True}, "Pass --context"),
    ],
)
def test_options_that_do_not_fit_the_inputs_are_refused_before_a_run_is_begun(
    options, message, model, tmp_path
):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "messages": exchanges("a", "b")}])
    with pytest.raises(UsageError, match=message):
        score_corpus(model, source, tmp_path / "run", **options)
    assert not (tmp_path / "run" / "_run.json").exists()


def test_a_run_in_int8_is_sharded_resumed_reported_and_selected_from(chat_model, tmp_path):
    texts = random_texts(120, 30)
    records = [{"id": index, "messages": exchanges(*texts[index::30])} for index in range(30)]
    source = write_jsonl(tmp_path / "in.jsonl", [*records, {"id": 30, "messages": [user("a"), {}]}])
    fast = Scorer(chat_model, precision="int8", ifd=True, window=64)
    options = {"text_column": "messages", "max_drift": 0.1}
    whole = score_corpus(fast, source, tmp_path / "whole", **options)
    score_corpus(fast, source, tmp_path / "run", limit=10, **options)
    for shard in "1/2", "0/2":
        summary = score_corpus(fast, source, tmp_path / "run", shard=shard, **options)
    assert (summary.complete, summary.failed) == (True, 1)
    assert 0 < whole.drift.mean_absolute < 0.05
    assert whole.drift.tokens <= whole.tokens  # The guard has scored answers, and not their JSON.
    assert_same_rows(tmp_path / "run", tmp_path / "whole")

    report(tmp_path / "run", metric="ifd", html=tmp_path / "page.html")
    assert "\nassistant: " in (tmp_path / "page.html").read_text()
    select(tmp_path / "run", tmp_path / "kept", metric="ifd", range=":1")
    kept = [json.loads(line) for line in (tmp_path / "kept" / "in.jsonl").read_text().splitlines()]
    ifd = rows(tmp_path / "run")["ifd"].to_pylist()
    assert 0 < len(kept) < 30
    assert kept == [record for record, value in zip(records, ifd, strict=False) if value <= 1]


def test_a_run_keeps_its_template_its_turns_and_its_date(tmp_path):
    model = make_chat_model(tmp_path / "model")
    template = written(model / "chat_template.jinja", "{{ strftime_now('%d %b') }}" + chats.CHATML)
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": exchanges("a", "b")}] * 3)
    job = model, source, tmp_path / "run"
    score_corpus(*job, limit=1, chat_date="2001-02-03")
    score_corpus(*job, limit=2)
    assert len(set(rows(job[2])["nll"].to_pylist())) == 1
    with pytest.raises(OutputError, match="turns was assistant"):
        score_corpus(*job, turns="last")
    plain = model, write_jsonl(tmp_path / "plain.jsonl", ["a", "b"]), tmp_path / "plain"
    score_corpus(*plain, limit=1)
    written(template, "!" + chats.CHATML)
    with pytest.raises(OutputError, match="the chat template is another"):
        score_corpus(*job)
    assert score_corpus(*plain).complete


def test_a_run_records_its_template_however_late_the_first_conversation_comes(tmp_path):
    model = make_chat_model(tmp_path / "model")
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a"}] * 200 + [{"text": exchanges("a", "b")}] * 2)
    job = model, source, tmp_path / "run"
    assert score_corpus(*job, limit=201).settings["chat_template"]
    template = written(model / "chat_template.jinja", "!" + chats.CHATML)
    with pytest.raises(OutputError, match="the chat template is another"):
        score_corpus(*job)
    template.unlink()
    assert score_corpus(*job).complete
