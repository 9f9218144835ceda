"""Each protocol against its rule, written out as its own tool has it."""

import re

import numpy as np
import pytest

from fastppl import Scorer, score_corpus
from fastppl.errors import InputError, UsageError
from helpers import (
    ADDS_BOS,
    BOS,
    END,
    REFERENCE_TEXT,
    make_checkpoint,
    rows,
    token_log_probs,
    write_jsonl,
    written,
)

W = 8
TEXT = " The </s> quick brown fox, 速い. "


def tokens(text, matches_special):
    return (
        list(b"\0".join(part.encode() for part in text.split("</s>")))
        if matches_special
        else list(text.encode())
    )


def lm_eval(x, stride, added):
    z = [END, *x]
    return [
        (z[max(0, min(a + W, len(x)) - W) : min(a + W, len(x)) + 1], min(W, len(x) - a))
        for a in range(0, len(x), W)
    ]


def hf(x, stride, added):
    found, reached = [], 0
    for begin in range(0, len(x), stride):
        end = min(begin + W, len(x))
        found.append((x[begin:end], min(end - reached, end - begin - 1)))
        if (reached := end) == len(x):
            break
    return found


def gptq(x, stride, added):
    return [(x[begin : begin + W], W - 1) for begin in range(0, len(x) - W + 1, W)]


def llama_cpp(x, stride, added):
    return [
        ([*added, *x[begin + len(added) : begin + W]], W // 2 - 1) for begin in range(0, len(x) - W + 1, W)
    ]


@pytest.mark.parametrize("added", [[], [BOS]])
@pytest.mark.parametrize(
    ("protocol", "stride", "rule"),
    [("lm-eval", W, lm_eval), ("hf", W, hf), ("hf", 3, hf), ("gptq", W, gptq), ("llama.cpp", W, llama_cpp)],
)
def test_the_scored_tokens_and_their_contexts_are_the_tools(protocol, stride, rule, added, scorer, tmp_path):
    make_checkpoint(tmp_path, tokenizer=ADDS_BOS if added else {})
    start = {"start_token": END} if protocol == "lm-eval" else {}
    own = Scorer(tmp_path, protocol=protocol, window=W, stride=stride, per_token=True, **start)
    for text in (TEXT[:length] for length in range(W + 3, len(TEXT) + 1)):
        x = added + [token or 258 for token in tokens(text, protocol != "llama.cpp")]
        expected = [
            value
            for ids, count in rule(x, stride, added)
            if count
            for value in token_log_probs(scorer, ids)[-count:]
        ]
        (row,) = own.score([text]).to_pylist()
        np.testing.assert_allclose(row["token_logprobs"], expected, atol=1e-5)
        all_scored = protocol == "lm-eval" or (added and len(expected) == len(x) - 1)
        assert row["bytes"] == (len(text.encode()) if all_scored else None)
        if protocol == "lm-eval":
            assert row["words"] == len(re.split(r"\s+", text))


def test_hf_joins_all_rows_of_all_files_into_one_row(model, tmp_path):
    scorer = Scorer(model, protocol="hf")
    write_jsonl(tmp_path / "a.jsonl", ["one\r\n", "", {"text": None}])
    write_jsonl(tmp_path / "b.jsonl", ["two"])
    for _ in range(2):
        summary = score_corpus(scorer, tmp_path, tmp_path / "run")
    assert (summary.documents, summary.complete, len(rows(tmp_path / "run"))) == (1, True, 1)
    assert summary.nll == scorer.score(["one\r\n\n\n\n\n\n\ntwo"])["nll"][0].as_py()
    assert summary.nll == scorer.score(["one\r\n", "", None, "two"])["nll"][0].as_py()
    with pytest.raises(InputError, match=r"c\.jsonl has a bad one in row 1"):
        score_corpus(scorer, write_jsonl(tmp_path / "c.jsonl", ["good", {"text": 5}]))


def test_llama_cpp_takes_one_file_less_its_last_line_feed(model, tmp_path):
    job = {"protocol": "llama.cpp", "window": W}
    assert score_corpus(model, written(tmp_path / "a.txt", "x" * 15 + "\n"), **job).tokens == 3
    assert (
        "shorter than one window" in score_corpus(model, written(tmp_path / "b.txt", "x"), **job).first_error
    )
    with pytest.raises(UsageError, match="one text file"):
        score_corpus(model, tmp_path, **job)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"protocol": "hf", key: value}
            for key, value in {"shard": "0/2", "sample": 0.5, "keep_columns": "a"}.items()
        ),
        {"protocol": "gptq", "context": "a"},
        {"protocol": "gptq", "stride": 4},
        {"protocol": "hf", "start_token": 5},
        *({"protocol": name, "precision": "int8"} for name in ("lm-eval", "hf", "gptq", "llama.cpp")),
        {"protocol": "other"},
    ],
)
def test_what_a_protocol_cannot_take_is_wrong_usage(options, model, tmp_path):
    with pytest.raises(UsageError, match="--protocol"):
        score_corpus(model, write_jsonl(tmp_path / "in.jsonl", ["text"]), **options)


def test_llama_cpp_runs_in_int8_where_the_tokenizer_begins_each_window(tmp_path):
    model = make_checkpoint(tmp_path / "model", "llama", tokenizer=ADDS_BOS)
    job = model, written(tmp_path / "in.txt", REFERENCE_TEXT)
    exact, reduced = (
        score_corpus(*job, protocol="llama.cpp", window=64, precision=precision)
        for precision in ("fp32", "int8")
    )
    assert reduced.tokens == exact.tokens > 0
    assert 0 < abs(reduced.nll / exact.nll - 1) < 0.005
