"""Buckets, several metrics, and other runs. numpy on the runs' rows is the reference."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from fastppl import Scorer, score_corpus, select
from fastppl.cli import fastppl
from fastppl.errors import InputError, UsageError
from helpers import read, rows, write_jsonl, written

THIRDS = {"head": (None, 30), "middle": (30, 60), "tail": (60, None)}
MIDDLE = {"metric": "cross_entropy", "percentiles": (20, 80)}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("fastppl.analysis.disk_array.CHUNK_ROWS", 50)


@pytest.fixture(scope="module")
def sample(scorer, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    score_corpus(scorer, corpus, folder, sample=0.4, keep_columns="meta.lang")
    return folder


def values(run, column):
    """Each ok row's value, by its id."""
    return {
        int(row["id"]): row[column] for row in rows(run).to_pylist() if row["id"] and row["status"] == "ok"
    }


def scored(run, column):
    return np.array([row[column] for row in rows(run).to_pylist() if row["status"] == "ok"])


def ids(folder):
    return {int(number) for number in read(folder, column="id")}


def between(numbers, low, high):
    return {number for number, value in numbers.items() if low <= value <= high}


def of_language(numbers, index):
    return {number: value for number, value in numbers.items() if number % 3 == index}


def command(*arguments):
    return CliRunner().invoke(fastppl, ["select", *map(str, arguments)], catch_exceptions=False)


def test_buckets_share_out_each_group_and_ties_go_up(runs, tmp_path):
    result = select(runs["base"], tmp_path, metric="words", buckets=THIRDS, by="meta.lang")
    expected = {name: set() for name in THIRDS}
    for index, language in enumerate(["en", "de", "(none)"]):
        words = of_language(values(runs["base"], "words"), index)
        edges = np.percentile(list(words.values()), [30, 60])
        assert np.isin(edges, list(words.values())).any()
        for number, count in words.items():
            expected[list(THIRDS)[np.searchsorted(edges, count, "right")]].add(number)
        middle = result.groups[language].buckets["middle"]
        assert (middle.low, middle.high) == pytest.approx(edges)
    tokens = values(runs["base"], "tokens")
    for name, numbers in expected.items():
        assert ids(tmp_path / name) == numbers
        bucket = result.overall.buckets[name]
        assert (bucket.kept, bucket.kept_tokens) == (len(numbers), sum(map(tokens.get, numbers)))
    assert (result.files, result.overall.kept, result.overall.dropped) == (6, 320, 2)


def test_a_kill_between_the_buckets_of_a_file_is_made_up_for(runs, tmp_path):
    first = select(runs["base"], tmp_path, metric="nll", buckets=THIRDS, with_scores=True)
    copies = {path: path.read_bytes() for path in tmp_path.rglob("*.jsonl")}
    for name in ("tail/web/a.jsonl", "head/code/b.jsonl", "tail/code/b.jsonl"):
        (tmp_path / name).unlink()
    assert select(runs["base"], tmp_path, metric="nll", buckets=THIRDS, with_scores=True) == first
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.jsonl")} == copies


def test_a_file_that_is_one_document_is_in_one_bucket(scorer, tmp_path):
    for length in (1, 2, 3):
        written(tmp_path / "in" / f"{length}.txt", "x" * length)
    score_corpus(scorer, tmp_path / "in", tmp_path / "run")
    (tmp_path / "in" / "3.txt").chmod(0o600)
    select(tmp_path / "run", tmp_path / "out", metric="bytes", buckets="long=60:100, short=0:40")
    found = {path.parent.name: path.read_text() for path in tmp_path.glob("out/*/*")}
    assert found == {"short": "x", "long": "xxx"}


def test_the_command_pairs_metrics_and_bands_by_their_order(runs, tmp_path):
    options = (
        "--metric tokens --range 20: --metric nll --metric perplexity --buckets a=:50,b=50: --percentiles=10:"
    )
    printed = command(runs["base"], "-o", tmp_path, *options.split(), "--json").stdout
    metric = {"tokens": {"range": (20, None)}, "nll": {"buckets": {"a": ":50", "b": [50, 100]}}}
    result = select(
        Path(runs["base"]), str(tmp_path), metric=metric | {"perplexity": {"percentiles": (10, 100)}}
    )
    assert json.loads(printed) == result.to_dict()
    assert (result.to_dict()["metric"], result.to_dict()["low"]) == ("tokens", 20)

    perplexity = values(runs["base"], "perplexity")
    passing = between(values(runs["base"], "tokens"), 20, np.inf)
    passing &= between(perplexity, np.percentile(scored(runs["base"], "perplexity"), 10), np.inf)
    upper = between(values(runs["base"], "nll"), np.median(scored(runs["base"], "nll")), np.inf)
    assert (ids(tmp_path / "a"), ids(tmp_path / "b")) == (passing - upper, passing & upper)
    assert "perplexity from" in command(runs["base"], "-o", tmp_path, *options.split()).stdout
    for wrong in ("--metric nll", "--range 1:", "--metric nll --range 1: --metric nll --range :9"):
        assert command(runs["base"], "-o", tmp_path, *wrong.split()).exit_code == 2


def test_a_samples_cutoffs_leave_the_open_ends_open(runs, sample, tmp_path):
    result = select(runs["base"], tmp_path, metric="nll", buckets=THIRDS, by="meta.lang", cutoffs_from=sample)
    expected = set()
    for index in range(3):
        edges = np.percentile(list(of_language(values(sample, "nll"), index).values()), [30, 60])
        nll = of_language(values(runs["base"], "nll"), index)
        expected |= {number for number, value in nll.items() if edges[0] <= value < edges[1]}
    assert ids(tmp_path / "middle") == expected
    assert (result.overall.kept, result.groups["en"].low, result.groups["en"].high) == (320, None, None)


@pytest.mark.parametrize("has_cutoffs", [False, True])
def test_minus_takes_another_runs_score_from_each_record_but_not_its_size(
    has_cutoffs, runs, sample, tmp_path
):
    metric = {"cross_entropy": {"percentiles": ":20"}, "tokens": {"range": "30:"}}
    options = {"minus": runs["narrow"], "cutoffs_from": sample if has_cutoffs else None, "with_scores": True}
    result = select(runs["base"], tmp_path, metric=metric, **options)
    narrow = values(runs["narrow"], "cross_entropy")
    own = values(runs["base"], "cross_entropy")
    differences = {number: value - narrow[number] for number, value in own.items()}
    known = values(sample, "cross_entropy") if has_cutoffs else own
    high = np.percentile([value - narrow[number] for number, value in known.items()], 20)
    expected = between(differences, -np.inf, high) & between(values(runs["base"], "tokens"), 30, np.inf)
    records = [
        json.loads(line) for path in tmp_path.rglob("*.jsonl") for line in path.read_text().splitlines()
    ]
    found = {record["id"]: record["fastppl_cross_entropy_difference"] for record in records}
    assert found == {number: differences[number] for number in expected} != {}
    assert result.metrics == ["cross_entropy_difference", "tokens"]


def test_minus_pairs_renamed_files_and_drops_what_the_other_run_could_not_score(scorer, model, tmp_path):
    texts = ["a", "some text", "more of it"]
    score_corpus(scorer, write_jsonl(tmp_path / "x.jsonl", texts), tmp_path / "run")
    inputs = [write_jsonl(tmp_path / "y.jsonl", texts), write_jsonl(tmp_path / "a.jsonl", ["further"])]
    score_corpus(Scorer(model, start_token="none"), inputs, tmp_path / "other")
    result = select(tmp_path / "run", tmp_path / "out", metric="nll", range=":", minus=tmp_path / "other")
    assert (read(tmp_path / "out"), result.overall.without_value) == (texts[1:], 1)


def test_a_run_that_does_not_fit_is_refused_before_anything_is_written(
    runs, sample, scorer, corpus, tmp_path
):
    score_corpus(scorer, write_jsonl(tmp_path / "x.jsonl", ["other text"]), tmp_path / "elsewhere")
    score_corpus(scorer, corpus / "web", tmp_path / "shard", shard="0/4")
    for options, words in [
        ({"minus": runs["other"]}, "different tokenizers"),
        ({"minus": runs["other"], "metric": "bits_per_byte"}, "lacks records .* such as web/a.jsonl row 180"),
        ({"minus": sample}, "lacks records"),
        ({"minus": tmp_path / "elsewhere"}, "different text"),
        ({"minus": runs["narrow"], "metric": "tokens"}, "the record's own"),
        ({"minus": runs["narrow"], "cutoffs_from": tmp_path / "elsewhere"}, "No cut-offs .* different text"),
        ({"cutoffs_from": runs["other"]}, "another model"),
        ({"cutoffs_from": runs["other"], "metric": "tokens"}, "another tokenizer"),
        ({"cutoffs_from": runs["narrow"]}, "another --window"),
        ({"cutoffs_from": tmp_path / "shard"}, "not complete"),
        ({"cutoffs_from": tmp_path / "elsewhere", "by": "folder"}, "2 group.* such as 'code'"),
        ({"cutoffs_from": tmp_path / "elsewhere", "by": "meta.lang"}, "have a column 'meta.lang'"),
        ({"cutoffs_from": sample, "percentiles": None, "range": "1:"}, "needs --percentiles"),
    ]:
        with pytest.raises((InputError, UsageError), match=words):
            select(runs["base"], tmp_path / "out", **MIDDLE | options)
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(
            ({"percentiles": band}, "LO:HI")
            for band in ["50", "90:10", "0:101", "a:b", "nan:", "1:2:3", 5, (1,)]
        ),
        *(({"buckets": f"{name}=:50"}, "cannot name") for name in ["../x", "a/b", "", "_a", ".a", "x" * 61]),
        ({"buckets": "a=:50,A=50:"}, "share a folder"),
        ({"buckets": "a=:50,a=50:"}, "share a folder"),
        ({"buckets": "b=40:,a=:50"}, "a and b overlap"),
        ({"buckets": "a=5:5"}, "ends where it begins"),
        ({"buckets": ":50"}, "as in head="),
        ({"buckets": {}}, "as in head="),
        ({}, "needs a band"),
        ({"metric": None}, "or --with-scores"),
        ({"metric": None, "range": "1:"}, "needs a --metric"),
        ({"metric": ["nll", "tokens"]}, "as a dict"),
        ({"metric": {"nll": (10, 90)}}, "as a dict"),
        ({"metric": {"nll": {"range": "1:"}}, "range": "1:"}, "as a dict"),
        ({"metric": {"nll": {"buckets": "a=:5"}, "tokens": {"buckets": "b=:5"}}}, "Only one"),
    ],
)
def test_wrong_bands_are_wrong_usage(options, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        select(tmp_path / "run", tmp_path / "out", **{"metric": "nll"} | options)


def test_a_notebook_shows_a_groups_name_as_text(scorer, tmp_path):
    source = write_jsonl(tmp_path / "x.jsonl", [{"text": "a", "kind": "<script>"}, {"text": "b", "q": "no"}])
    score_corpus(scorer, source, tmp_path / "run", keep_columns="kind,q")
    result = select(tmp_path / "run", tmp_path / "<b>", metric="bytes", buckets="all=:", by="kind")
    assert repr(result) == f"Selection({str(tmp_path / '<b>')!r}, kept=2, documents=2, files=1)"
    page = result._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page
    assert "<script>" not in page
    assert "<b>" not in page
    with pytest.raises(InputError, match="no numbers in q"):
        select(tmp_path / "run", tmp_path / "out", metric="q", range=":")


def test_a_selection_that_the_first_release_began_is_finished(tmp_path, monkeypatch):
    """That release's note has a hash of the settings as it stored them, the total nll and the inputs."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "first-rules.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    stored = json.loads(Path("runs/plain/_run.json").read_bytes())
    nll = score_corpus("plain", "texts.jsonl", "runs/plain").nll
    described = [
        stored["settings"] | {"limit": None},
        nll,
        {"texts.jsonl": stored["inputs"]["texts.jsonl"]["sample"]},
    ]
    note = {"metric": "tokens", "band": {"low": 10.0, "high": None, "in_percentiles": True}, "by": None}
    note["run"] = hashlib.sha256(json.dumps(described).encode()).hexdigest()
    written(Path("kept/.fastppl-select.json"), json.dumps(note))
    assert select("runs/plain", "kept", metric="tokens", percentiles="10:").files == 1
