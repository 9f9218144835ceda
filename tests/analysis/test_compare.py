import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fastppl import compare, score_corpus
from fastppl.errors import InputError, OutputError, UsageError
from helpers import rows, write_jsonl, written


def ok(run):
    return rows(run).filter(pc.field("status") == "ok")


def ranks(values):
    return [((values < value).sum() + (values <= value).sum()) / 2 for value in values]


def test_a_difference_has_the_interval_that_a_paired_bootstrap_gives(runs):
    found = compare(runs["base"], runs["narrow"], by="folder").to_dict()["runs"][1]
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


def test_across_tokenizers_only_bits_per_byte_are_compared_over_the_common_documents(runs, printed, tmp_path):
    job = "compare", f"first={runs['base']}", runs["narrow"], runs["other"]
    found = json.loads(printed(*job, "--json", "-o", tmp_path / "joined.parquet"))
    assert found == compare(job[1:]).to_dict()
    assert (found["metric"], found["documents"]) == ("bits_per_byte", 300)
    assert "tokenizers differ" in found["note"]
    left_out = [(run["label"], run["left_out"]) for run in found["runs"]]
    assert left_out == [("first", 22), ("narrow", 22), ("other", 0)]
    assert list(found["runs"][2]["differences"]) == ["bits_per_byte"]
    joined, other = pq.read_table(tmp_path / "joined.parquet"), ok(runs["other"])
    assert "other.cross_entropy_difference" not in joined.column_names
    for ours, theirs in ("id", "id"), ("row", "row"), ("other.bits_per_byte", "bits_per_byte"):
        assert joined[ours].to_pylist() == other[theirs].to_pylist()
    shown = printed(*job, "--by", "meta.lang")
    assert shown.split()[:4] == ["run", "bits", "per", "byte"]
    assert "window 160 -> 20" in shown
    assert re.search(r"\nBits per byte by meta.lang: other against first\nmeta.lang +documents +first", shown)
    with pytest.raises(OutputError, match="exists"):
        compare(runs, output=tmp_path / "joined.parquet")


def test_the_same_text_may_be_renamed_and_other_text_is_refused(scorer, corpus, runs, tmp_path):
    def against(name, inputs, **options):
        score_corpus(scorer, inputs, tmp_path / name, **options)
        return compare(runs["base"], tmp_path / name).entries[1]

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


def test_runs_are_paths_or_labelled_or_a_list_or_a_mapping(runs):
    base = runs["base"]
    for arguments, labels in [
        ((Path(base), f"mine={base}", base), ["base", "mine", base]),
        (([base, Path(runs["narrow"])],), ["base", "narrow"]),
        (({"a=b": Path(base), 500: base},), ["a=b", "500"]),
    ]:
        assert [entry.label for entry in compare(*arguments).entries] == labels
    for arguments, message in [
        ((base,), "two runs or more"),
        (([base], base), "given as a list"),
        ((f"a={base}", f"a={base}"), "the label a"),
    ]:
        with pytest.raises(UsageError, match=message):
            compare(*arguments)


def test_a_setting_of_a_later_version_is_listed_whichever_run_has_it(runs, tmp_path):
    manifest = shutil.copytree(runs["base"], tmp_path / "later") / "_run.json"
    content = json.loads(manifest.read_text())
    content["settings"]["novel_fingerprint"] = "x"
    manifest.write_text(json.dumps(content))
    pair = [manifest.parent, runs["base"]]
    for ordered, values in (pair, ["x", None]), (pair[::-1], [None, "x"]):
        result = compare(ordered, html=tmp_path / "page.html")
        assert result.entries[1].differing_settings == {"novel_fingerprint": values}
