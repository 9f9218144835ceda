"""Bundles and run folders as earlier versions stored them. Add an archive for a new format, and change none.

Each has an int8 bundle of a tiny random model, a dump, shard 0/2 of its run, and in `nll.json` what
transformers gives for each document.
"""

import json
import shutil
from pathlib import Path

import pytest

from fastppl import Scorer
from helpers import fastppl, read, rows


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


@pytest.mark.parametrize("signals", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 1e-2)])
def test_the_bundle_scores(precision, tolerance, signals, stored):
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
