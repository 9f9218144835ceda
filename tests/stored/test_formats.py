"""Bundles and run folders as earlier versions stored them. Add an archive for a new format, and change none.

`format-1.zip` has an int8 bundle of a tiny random model, a dump, shard 0/2 of its run, and in `nll.json` what
transformers gives for each document. The others are unpacked over it: each has shard 0/2 of an int8 run of
one graph, and `format-1-fused.zip` the same model's bundle with both graphs. `bundle-format-2.zip`
has that bundle in format 2. `first-selection.zip` stands alone: it has a whole run of 0.1.0, and a selection
that 0.1.0 began from it.
"""

import json
import shutil
from pathlib import Path

import pytest

from fastppl import Scorer
from fastppl.kernels.bridge.session import runnable_target
from helpers import fastppl, make_checkpoint, read, rows

TINY = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "vocab_size": 260}  # the stored model


@pytest.fixture(params=["format-1.zip"])
def stored(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(request.param), tmp_path)
    return tmp_path


def result(folder, command):
    return json.loads(fastppl(*command.split(), "--json", cwd=folder).stdout)


def expected(folder):
    return json.loads((folder / "nll.json").read_bytes())


def scores(folder):
    found = rows(folder / "run").to_pylist()
    return {f"{row['file']} {row['row']}": row["nll"] for row in found if row["status"] == "ok"}


@pytest.mark.parametrize("archive", ["format-1.zip", "bundle-format-2.zip"])
@pytest.mark.parametrize("signals", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 1e-2)])
def test_the_bundle_scores(precision, tolerance, signals, archive, stored):
    shutil.unpack_archive(Path(__file__).with_name(archive), stored)
    texts = list(filter(None, read(stored / "dump")))
    table = Scorer(stored / "bundle", precision=precision, signals=signals).score(texts)
    assert table["nll"].to_pylist() == pytest.approx(list(expected(stored).values()), rel=tolerance)


def test_the_run_is_reported_resumed_and_selected_from(stored):
    half = result(stored, "report run --by kind")
    assert half["nll"] == pytest.approx(sum(expected(stored)[key] for key in scores(stored)), rel=1e-5)
    assert (half["documents"], half["complete"]) == (9, False)

    options = "--precision fp32 --keep-columns kind --per-token --signals"
    whole = result(stored, f"score bundle dump -o run {options}")
    assert [whole[key] for key in ("documents", "empty", "failed", "complete")] == [20, 1, 1, True]
    assert scores(stored) == pytest.approx(expected(stored), rel=1e-5)

    result(stored, "select run -o long --metric tokens --range 40:")
    assert read(stored / "long") == [text for text in read(stored / "dump") if text and len(text) >= 40]


@pytest.mark.parametrize(
    ("archive", "graph"), [("format-1-stock-run.zip", "stock"), ("format-1-fused.zip", "fused")]
)
def test_an_int8_run_resumes_with_its_own_graph(archive, graph, stored):
    if graph == "fused" and not runnable_target():
        pytest.skip("This machine cannot run the kernels.")
    shutil.rmtree(stored / "run")
    shutil.unpack_archive(Path(__file__).with_name(archive), stored)
    (stored / "int8-run").rename(stored / "run")
    assert result(stored, "report run")["settings"]["int8_graph"] == graph

    whole = result(stored, "score bundle dump -o run")
    assert (whole["complete"], whole["settings"]["int8_graph"]) == (True, graph)
    assert scores(stored) == pytest.approx(expected(stored), rel=1e-2)


def test_a_stock_run_goes_on_with_the_cached_bundle_that_began_it(stored, monkeypatch):
    """The model is named, and the cache has only its bundle of one graph. That one's weights must be used."""
    monkeypatch.setenv("FASTPPL_CACHE", str(stored / "cache"))
    make_checkpoint(stored / "model", config=TINY)
    fingerprint = json.loads((stored / "bundle" / "fastppl.json").read_bytes())["fingerprint"]
    cached = shutil.copytree(
        stored / "bundle", stored / "cache" / "bundles" / f"{fingerprint[:32]}-int8-cpu-v2"
    )
    shutil.unpack_archive(Path(__file__).with_name("format-1-stock-run.zip"), stored)

    whole = result(stored, "score model dump -o int8-run --precision int8")
    assert (whole["complete"], whole["settings"]["int8_graph"]) == (True, "stock")
    assert list(cached.parent.iterdir()) == [cached]


@pytest.mark.parametrize("stored", ["first-selection.zip"], indirect=True)
def test_an_unfinished_selection_is_finished(stored):
    result(stored, "select run -o kept --metric tokens --range 3: --inputs dump")
    assert read(stored / "kept") == ["three", "four"]
