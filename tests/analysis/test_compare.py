import gzip
import json
import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fastppl import compare, score_corpus
from fastppl.analysis.run import Run
from fastppl.errors import InputError, OutputError
from helpers import fastppl, rows, write_jsonl, written


def ok(run):
    return rows(run).filter(pc.field("status") == "ok")


def ranks(values):
    return [((values < value).sum() + (values <= value).sum()) / 2 for value in values]


def test_a_difference_has_the_interval_that_a_paired_bootstrap_gives(runs):
    found = compare({name: Run(runs[name]) for name in ("base", "narrow")}, "folder").to_dict()["runs"][1]
    a, b = ok(runs["base"]), ok(runs["narrow"])
    draws = np.random.default_rng(0).integers(0, len(a), (4000, len(a)))
    gaps, tokens = b["nll"].to_numpy() - a["nll"].to_numpy(), a["tokens"].to_numpy()
    expected = np.quantile(gaps[draws].sum(1) / tokens[draws].sum(1), [0.025, 0.975])
    difference = found["differences"]["cross_entropy"]
    assert difference["value"] == pytest.approx(gaps.sum() / tokens.sum())
    assert difference["interval"] == pytest.approx(expected, abs=0.05 * np.ptp(expected))
    assert found["differences"]["perplexity_ratio"]["value"] == pytest.approx(np.exp(difference["value"]))
    first, second = (table["cross_entropy"].to_numpy() for table in (a, b))
    assert found["rank_correlation"] == pytest.approx(
        np.corrcoef(ranks(first), ranks(second))[0, 1], abs=1e-12
    )
    assert found["most_different"][0]["id"] == a["id"][int(np.abs(second - first).argmax())].as_py()
    assert found["differing_settings"] == {"window": [160, 20], "stride": [160, 20]}
    web = np.char.startswith(a["file"].to_pylist(), "web")
    assert found["groups"]["web"]["differences"]["cross_entropy"]["value"] == pytest.approx(
        gaps[web].sum() / tokens[web].sum()
    )


def test_across_tokenizers_only_bits_per_byte_are_compared_over_the_common_documents(runs, tmp_path):
    job = "compare", f"first={runs['base']}", runs["narrow"], runs["other"]
    found = json.loads(fastppl(*job, "--json", "-o", tmp_path / "joined.parquet").stdout)
    assert (found["metric"], found["documents"]) == ("bits_per_byte", 300)
    assert "tokenizers differ" in found["note"]
    left_out = [(run["label"], run["left_out"]) for run in found["runs"]]
    assert left_out == [("first", 22), ("narrow", 22), ("other", 0)]
    assert list(found["runs"][2]["differences"]) == ["bits_per_byte"]
    joined, other = pq.read_table(tmp_path / "joined.parquet"), ok(runs["other"])
    assert "other.cross_entropy_difference" not in joined.column_names
    for ours, theirs in ("id", "id"), ("row", "row"), ("other.bits_per_byte", "bits_per_byte"):
        assert joined[ours].to_pylist() == other[theirs].to_pylist()
    shown = fastppl(*job, "--by", "meta.lang").stdout
    assert shown.split()[:4] == ["run", "bits", "per", "byte"]
    assert "window 160 -> 20" in shown
    with pytest.raises(OutputError, match="exists"):
        compare({name: Run(path) for name, path in runs.items()}, output=tmp_path / "joined.parquet")


def test_the_same_text_may_be_renamed_and_other_text_is_refused(scorer, corpus, runs, tmp_path):
    def against(name, inputs, **options):
        score_corpus(scorer, inputs, tmp_path / name, **options)
        return compare({"base": Run(runs["base"]), name: Run(tmp_path / name)}).entries[1]

    same = against(
        "renamed", written(tmp_path / "z.jsonl.gz", gzip.compress((corpus / "web" / "a.jsonl").read_bytes()))
    )
    assert same.totals.documents == 200
    assert same.differences["cross_entropy"].value == pytest.approx(0, abs=1e-6)
    with pytest.raises(InputError, match="different text: --max-bytes"):
        against("cut", corpus, max_bytes=5)
    with pytest.raises(InputError, match="no input in common"):
        against("unrelated", write_jsonl(tmp_path / "y.jsonl", ["a"]))
    path = shutil.copytree(corpus, tmp_path / "copy") / "web" / "a.jsonl"
    written(path, path.read_text().replace("b", "c"))
    with pytest.raises(InputError, match=r"web/a\.jsonl is not the same"):
        against("edited", tmp_path / "copy")
