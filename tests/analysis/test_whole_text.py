"""Intervals over windows, where a protocol scores all the text as one row."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from fastppl import Totals, compare, report, score_corpus
from fastppl.cli.summary import describe
from fastppl.store.part_file import Part, encode_part
from helpers import make_checkpoint, rows, written

STUDENT = 12.706205  # This is scipy.stats.t.ppf(0.975, 1), for two blocks.


@pytest.fixture(scope="module")
def scored(model, tmp_path_factory):
    """Runs of one text, which has 264 windows of 64 tokens, and the summary of the first."""
    folder = tmp_path_factory.mktemp("whole")
    text = written(folder / "in.txt", "".join(np.random.default_rng(0).choice(list("abc de"), 264 * 64)))
    other = make_checkpoint(folder / "model", config={"layer_norm_epsilon": 0.1})
    summary = score_corpus(model, text, folder / "base", protocol="gptq", window=64)
    score_corpus(other, text, folder / "other", protocol="gptq", window=64)
    score_corpus(model, text, folder / "narrow", protocol="gptq", window=48)
    return folder, summary


def halves(run):
    return np.reshape(rows(run)["window_nll"][0].as_py(), (2, -1)).sum(1) / (132 * 63)


def interval_of(means):
    margin = STUDENT * means.std(ddof=1) / 2**0.5
    return pytest.approx([means.mean() - margin, means.mean() + margin], abs=1e-4 * margin)


def test_the_summary_the_table_and_the_report_have_one_interval_over_windows(scored, printed, tmp_path):
    folder, summary = scored
    reported = report(folder / "base", by="file", html=tmp_path / "page.html")
    for totals in (
        summary,
        Totals.from_table(rows(folder / "base")),
        reported.totals,
        *reported.groups.values(),
    ):
        assert totals.to_dict()["interval"]["cross_entropy"] == interval_of(halves(folder / "base"))
    assert json.loads(printed("report", folder / "base", "--json"))["interval_over"] == "windows"
    page = (tmp_path / "page.html").read_text()
    for text in describe(summary, None, {}), printed("report", folder / "base"), page:
        assert "over the text's 264 windows, not over documents" in text


def test_compare_pairs_the_same_windows_and_no_others(scored, printed, tmp_path):
    folder, _ = scored
    paths = [folder / name for name in ("base", "other", "narrow")]
    _, other, narrow = compare(paths, html=tmp_path / "page.html").entries
    assert other.differences["cross_entropy"].interval == interval_of(halves(paths[1]) - halves(paths[0]))
    assert narrow.differences["cross_entropy"].interval is None
    for text in printed("compare", *paths), (tmp_path / "page.html").read_text():
        assert "over its windows, not over documents" in text
        assert "narrow and base cut the text into different windows" in text
        assert "other and base" not in text


def test_a_run_that_kept_no_windows_has_no_interval(scored, printed, tmp_path):
    folder, _ = scored
    (path,) = shutil.copytree(folder / "other", tmp_path / "old").glob("*.parquet")
    table = pq.read_table(path).drop_columns(["window_tokens", "window_nll"])
    ledger = replace(Part.open(path)[1], totals=Totals.from_table(table))
    path.write_bytes(encode_part(table.schema, [table], ledger))
    assert "none: this run holds no scores of single windows" in printed("report", path.parent)
    for pair in (folder / "base", path.parent), (path.parent, folder / "base"):
        result = compare(pair)
        assert result.entries[1].differences["cross_entropy"].interval is None
        assert result.notes[0].startswith("old holds no scores of single windows")


def test_a_short_text_says_why_it_has_no_interval(model, tmp_path):
    summary = score_corpus(
        model, written(tmp_path / "in.txt", "abc" * 99), protocol="hf", window=16, stride=2
    )
    assert "none: an interval over windows takes 16,384 scored tokens" in describe(summary, None, {})
