import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fastppl import Totals, report, score_corpus
from fastppl.analysis.results import QUANTILES
from fastppl.analysis.run import Run
from fastppl.errors import InputError, UsageError
from fastppl.store.part_file import Part, encode_part
from helpers import fastppl, random_texts, rows, write_jsonl, written


def assert_summarizes(found, table):
    expected = Totals.from_table(table).to_dict()
    assert found["interval_over"] == expected.pop("interval_over") == "documents"
    for name, interval in expected.pop("interval").items():
        assert found["interval"][name] == (interval and pytest.approx(interval, rel=1e-9))
    for name, value in expected.items():
        assert found[name] == (value and pytest.approx(value, rel=1e-12))


def assert_quantiles(found, table, metrics):
    assert list(found) == metrics
    for name, quantiles in found.items():
        values = table[name].drop_null()
        if len(values):
            assert list(quantiles.values()) == pytest.approx(np.quantile(values, QUANTILES), rel=1e-12)
        else:
            assert list(quantiles.values()) == [None] * len(QUANTILES)


@pytest.fixture(scope="module")
def further_metrics(runs, tmp_path_factory):
    """A run whose rows have `min_k` and `ifd`. The latter is null in some rows, and in the folder `code`."""
    folder = shutil.copytree(runs["base"], tmp_path_factory.mktemp("further") / "run")
    random = np.random.default_rng(0)
    for path in folder.glob("*.parquet"):
        table = pq.read_table(path)
        is_null = pc.starts_with(table["file"], "code").to_numpy() | (table["tokens"].to_numpy() < 9)
        table = table.append_column("ifd", pa.array(random.lognormal(0, 0.5, len(table)), mask=is_null))
        table = table.append_column("min_k", pc.negate(table["cross_entropy"]))
        path.write_bytes(encode_part(table.schema, [table], Part.open(path)[1]))
    return folder


def test_the_figures_are_those_of_the_rows(runs, printed):
    found = json.loads(printed("report", runs["base"], "--json"))
    table = rows(runs["base"])
    assert found == report(runs["base"]).to_dict()
    assert_summarizes(found, table)
    assert_quantiles(found["quantiles"], table, ["cross_entropy", "perplexity", "bits_per_byte"])
    ranked = table.filter(pc.field("status") == "ok").sort_by("bits_per_byte")["id"].to_pylist()
    assert [row["id"] for row in found["lowest"]] == ranked[:10]
    assert [row["id"] for row in found["highest"]] == ranked[:-11:-1]
    assert found["complete"]


@pytest.mark.parametrize("by", ["meta.lang", "file", "folder", "status"])
def test_groups_are_pooled_and_their_macro_average_is_not(by, runs):
    found, table = report(runs["base"], by=by).to_dict(), rows(runs["base"])
    values = {
        "meta.lang": [["en", "de", "(none)"][int(number or 2) % 3] for number in table["id"].to_pylist()],
        "folder": [file.partition("/")[0] for file in table["file"].to_pylist()],
    }.get(by) or table[by].to_pylist()
    assert list(found["groups"]) == sorted(set(values))
    for value, group in found["groups"].items():
        members = table.filter(np.array(values) == value)
        assert_summarizes(group, members)
        assert_quantiles(group["quantiles"], members, ["bits_per_byte"])
    figures = [group["bits_per_byte"] for group in found["groups"].values() if group["tokens"]]
    assert found["macro_average"]["bits_per_byte"] == pytest.approx(np.mean(figures))


@pytest.mark.parametrize(("metric", "more"), [("perplexity", []), ("ifd", []), ("min_k", ["min_k"])])
def test_one_metric_ranks_the_documents_and_ifd_always_has_quantiles(metric, more, further_metrics, printed):
    arguments = "report", further_metrics, "--by", "folder", "--metric", metric
    found = json.loads(printed(*arguments, "--json"))
    table = rows(further_metrics)
    assert_quantiles(
        found["quantiles"], table, ["cross_entropy", "perplexity", "bits_per_byte", "ifd", *more]
    )
    for folder, group in found["groups"].items():
        members = table.filter(pc.starts_with(table["file"], folder))
        assert_quantiles(group["quantiles"], members, list(dict.fromkeys([metric, "ifd"])))
    values = sorted(table[metric].drop_null().to_pylist())
    assert [row[metric] for row in found["lowest"]] == values[:10]
    assert [row[metric] for row in found["highest"]] == values[:-11:-1]
    median = found["groups"]["web"]["quantiles"]["ifd"]["0.5"]
    assert re.search(rf"IFD by folder .*\ncode +n/a .*\nweb .* {median:.4f} ", printed(*arguments))


def test_a_metric_that_the_run_lacks_is_refused_and_a_kept_column_is_no_metric(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "ifd": "x", "entropy": 1}])
    score_corpus(scorer, source, tmp_path / "run", keep_columns="ifd,entropy")
    for metric, advice in ("ifd", "with --ifd"), ("entropy", "with --signals"), ("nll; --", "one of them"):
        with pytest.raises(UsageError, match=f"has cross_entropy, perplexity, bits_per_byte\\. .*{advice}"):
            report(tmp_path / "run", metric=metric)


def test_a_decile_on_the_page_is_the_cut_off_that_select_takes(runs, printed, tmp_path):
    report(runs["base"], metric="perplexity", html=tmp_path / "page.html")
    pattern = r"--percentiles :30</code> or <code>--range :(.*?)<.*?, id <bdi>(\d+)<"
    cutoff, sample = re.search(pattern, (tmp_path / "page.html").read_text(), re.DOTALL).groups()
    options = "--metric", "perplexity", "--percentiles", ":30", "--json"
    selected = json.loads(printed("select", runs["base"], "-o", tmp_path / "kept", *options))
    assert selected["high"] == float(cutoff)
    kept = rows(runs["base"]).filter(pc.field("perplexity") <= float(cutoff))
    assert len(kept) == selected["kept"]
    assert kept.sort_by([("perplexity", "descending")])["id"][0].as_py() == sample


@pytest.mark.parametrize("metric", ["bits_per_byte", "perplexity"])
def test_the_groups_are_counted_in_the_same_bins(metric, runs):
    overall, groups = report(runs["base"], by="file", metric=metric).distribution
    table = rows(runs["base"])
    for file, histogram in groups.items():
        values = table.filter(pc.field("file") == file)[metric].drop_null().to_numpy()
        values = np.log(values) if metric == "perplexity" else values
        counts, _ = np.histogram(values.clip(overall.low, overall.high), 40, (overall.low, overall.high))
        assert histogram == (overall.low, overall.high, counts.tolist())
    assert np.sum([histogram.counts for histogram in groups.values()], axis=0).tolist() == overall.counts


def test_the_drift_of_int8_is_shown(model, printed, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPPL_INT8_GRAPH", "stock")
    source = write_jsonl(tmp_path / "in.jsonl", random_texts(5, 50))
    drift = score_corpus(model, source, tmp_path / "run", precision="int8", max_drift=1).drift
    shown = printed("report", tmp_path / "run", "--html", tmp_path / "page.html")
    for text in shown, (tmp_path / "page.html").read_text():
        assert f"{drift.signed:+.2%} overall, {drift.mean_absolute:.2%} by document" in text


def test_a_column_is_read_again_only_from_the_same_inputs_wherever_they_are(scorer, corpus, tmp_path):
    score_corpus(
        scorer, shutil.copytree(corpus, tmp_path / "in"), run := tmp_path / "run", sample=0.5, shard="0/2"
    )
    before = report(run, by="meta.lang")
    assert (set(before.groups), before.to_dict()["complete"]) == ({"en", "de", "(none)"}, False)
    with pytest.raises(InputError, match=r"'language'; the inputs have id, text, meta\.lang"):
        report(run, by="language")
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="--inputs"):
        report(run, by="meta.lang")
    assert report(run, by="meta.lang", inputs=moved).groups == before.groups
    for path in moved.glob("*/*.jsonl"):
        written(path, path.read_text().replace('"de"', '"fr"'))
    with pytest.raises(InputError, match="has changed"):
        report(run, by="meta.lang", inputs=moved)


def test_a_run_that_is_still_going_is_reported_as_such(scorer, corpus, printed, tmp_path):
    seen = []
    score_corpus(
        scorer,
        corpus,
        tmp_path,
        on_progress=lambda _: seen or seen.append(printed("report", tmp_path, "--by", "id")),
    )
    assert "the rows saved so far" in seen[0]


def test_rows_that_a_part_gains_after_the_opening_change_nothing(scorer, corpus, tmp_path, monkeypatch):
    score_corpus(scorer, corpus, tmp_path / "run", limit=100)
    score_corpus(scorer, corpus, tmp_path / "later.parquet")
    run = Run(tmp_path / "run")
    (path,) = (tmp_path / "run").glob("*.parquet")
    first = pq.read_table(path)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        writer.write_table(pq.read_table(tmp_path / "later.parquet")[100:].cast(first.schema))
    monkeypatch.setattr("fastppl.analysis.report.Run", lambda *_: run)
    assert report(run.path, by="meta.lang").totals.documents == 100


def test_a_users_text_cannot_steer_the_terminal(scorer, printed, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"id": "\x1b[2J\nx", "text": "a", "it's": "\x1b]0;'"}])
    score_corpus(scorer, source, tmp_path / "run", keep_columns="it's")
    shown = printed("report", tmp_path / "run", "--by", "it's")
    assert ("\x1b" in shown, r"\x1b[2J\nx" in shown, "macro average" in shown) == (False, True, True)
    assert "not a run folder" in fastppl("report", tmp_path).stderr


def test_an_inputs_column_can_be_told_from_ours_of_the_same_name(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "status": code} for code in (200, 404)])
    score_corpus(scorer, source, tmp_path / "run")
    assert list(report(tmp_path / "run", by="input.status").groups) == ["200", "404"]


def test_a_kept_column_needs_no_inputs_under_either_of_its_names(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "id": "7", "kind": "x"}])
    score_corpus(scorer, source, tmp_path / "run", keep_columns="kind")
    source.unlink()
    found = [list(report(tmp_path / "run", by=by).groups) for by in ("kind", "input.kind", "input.id")]
    assert found == [["x"], ["x"], ["7"]]
