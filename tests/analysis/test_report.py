import json
import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fastppl import Totals, report, score_corpus
from fastppl.analysis.report import QUANTILES
from fastppl.analysis.run import Run
from fastppl.errors import InputError
from helpers import fastppl, rows, write_jsonl, written


def assert_summarizes(found, table):
    expected = Totals.from_table(table).to_dict()
    for name, interval in expected.pop("interval").items():
        assert found["interval"][name] == (interval and pytest.approx(interval, rel=1e-9))
    for name, value in expected.items():
        assert found[name] == (value and pytest.approx(value, rel=1e-12))


def test_the_figures_are_those_of_the_rows(runs):
    found, table = json.loads(fastppl("report", runs["base"], "--json").stdout), rows(runs["base"])
    assert_summarizes(found, table)
    for name, quantiles in found["quantiles"].items():
        assert list(quantiles.values()) == pytest.approx(
            np.quantile(table[name].drop_null(), QUANTILES), rel=1e-12
        )
    ranked = table.filter(pc.field("status") == "ok").sort_by("bits_per_byte")["id"].to_pylist()
    assert [row["id"] for row in found["lowest"]] == ranked[:10]
    assert [row["id"] for row in found["highest"]] == ranked[:-11:-1]
    assert found["complete"]


@pytest.mark.parametrize("by", ["meta.lang", "file", "folder", "status"])
def test_groups_are_pooled_and_their_macro_average_is_not(by, runs):
    found, table = report(Run(runs["base"]), by).to_dict(), rows(runs["base"])
    values = {
        "meta.lang": [["en", "de", "(none)"][int(number or 2) % 3] for number in table["id"].to_pylist()],
        "folder": [file.partition("/")[0] for file in table["file"].to_pylist()],
    }.get(by) or table[by].to_pylist()
    assert list(found["groups"]) == sorted(set(values))
    for value, group in found["groups"].items():
        assert_summarizes(group, table.filter(np.array(values) == value))
    figures = [group["bits_per_byte"] for group in found["groups"].values() if group["tokens"]]
    assert found["macro_average"]["bits_per_byte"] == pytest.approx(np.mean(figures))


def test_a_column_is_read_again_only_from_the_same_inputs_wherever_they_are(scorer, corpus, tmp_path):
    score_corpus(
        scorer, shutil.copytree(corpus, tmp_path / "in"), run := tmp_path / "run", sample=0.5, shard="0/2"
    )
    before = report(Run(run), "meta.lang")
    assert (set(before.groups), before.to_dict()["complete"]) == ({"en", "de", "(none)"}, False)
    with pytest.raises(InputError, match=r"'language'; the inputs have id, text, meta\.lang"):
        report(Run(run), "language")
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="--inputs"):
        report(Run(run), "meta.lang")
    assert report(Run(run, str(moved)), "meta.lang").groups == before.groups
    for path in moved.glob("*/*.jsonl"):
        written(path, path.read_text().replace('"de"', '"fr"'))
    with pytest.raises(InputError, match="has changed"):
        report(Run(run, str(moved)), "meta.lang")


def test_a_run_that_is_still_going_is_reported_as_such(scorer, corpus, tmp_path):
    seen = []
    score_corpus(
        scorer,
        corpus,
        tmp_path,
        on_progress=lambda _: seen or seen.append(fastppl("report", tmp_path, "--by", "id")),
    )
    assert (seen[0].returncode, "still going" in seen[0].stdout) == (0, True)


def test_rows_that_a_part_gains_after_the_opening_change_nothing(scorer, corpus, tmp_path):
    score_corpus(scorer, corpus, tmp_path / "run", limit=100)
    score_corpus(scorer, corpus, tmp_path / "later.parquet")
    run = Run(tmp_path / "run")
    (path,) = (tmp_path / "run").glob("*.parquet")
    first = pq.read_table(path)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        writer.write_table(pq.read_table(tmp_path / "later.parquet")[100:].cast(first.schema))
    assert report(run, "meta.lang").totals.documents == 100


def test_a_users_text_cannot_steer_the_terminal(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"id": "\x1b[2J\nx", "text": "a", "it's": "\x1b]0;'"}])
    score_corpus(scorer, source, tmp_path / "run", keep_columns="it's")
    shown = fastppl("report", tmp_path / "run", "--by", "it's").stdout
    assert ("\x1b" in shown, r"\x1b[2J\nx" in shown, "macro average" in shown) == (False, True, True)
    assert "not a run folder" in fastppl("report", tmp_path).stderr


def test_an_inputs_column_can_be_told_from_ours_of_the_same_name(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "status": code} for code in (200, 404)])
    score_corpus(scorer, source, tmp_path / "run")
    assert list(report(Run(tmp_path / "run"), "input.status").groups) == ["200", "404"]


def test_a_kept_column_needs_no_inputs_under_either_of_its_names(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "id": "7", "kind": "x"}])
    score_corpus(scorer, source, tmp_path / "run", keep_columns="kind")
    source.unlink()
    found = [list(report(Run(tmp_path / "run"), by).groups) for by in ("kind", "input.kind", "input.id")]
    assert found == [["x"], ["x"], ["7"]]
