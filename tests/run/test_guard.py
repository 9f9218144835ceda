import json

import numpy as np
import pyarrow as pa
import pytest

from fastppl import Scorer, score_corpus
from fastppl.engine import Drift
from fastppl.engine.drift import sample
from fastppl.errors import DriftError
from helpers import fastppl, random_texts, write_jsonl


def test_drift_is_signed_overall_and_absolute_by_document():
    exact = pa.table({"tokens": [10, 30, 0, 5], "nll": [20.0, 100.0, 0.0, 9.0]})
    reduced = pa.table({"tokens": [10, 30, 0, 0], "nll": [22.0, 98.0, 0.0, 0.0]})
    assert Drift.between(exact, reduced) == Drift(0, pytest.approx((2 + 2) / 120), 2, 40, failed=1)


@pytest.mark.parametrize(("count", "length"), [(1, 10**6), (3, 5000), (500, 5000), (5000, 20)])
def test_the_sample_is_about_2000_tokens_from_all_over(count, length):
    texts = [f"{index:04}".ljust(length, "x") for index in range(count)]
    chosen = sample(texts, lambda text: np.zeros(len(text) // 4))
    assert 2000 <= sum(len(text) // 4 for text in chosen) < 2200
    assert {int(text[:4]) * min(count, 5) // count for text in chosen} == set(range(min(count, 5)))


def test_a_scorer_measures_what_the_two_precisions_give(model, scorer):
    reduced, texts = Scorer(model, precision="int8"), random_texts(10, 100)
    assert reduced.drift([*texts, None, ""]).signed == pytest.approx(
        sum(reduced.score(texts)["nll"].to_pylist()) / sum(scorer.score(texts)["nll"].to_pylist()) - 1,
        abs=1e-7,
    )
    assert reduced.drift([""]) == Drift(None, None, 0, 0)


def test_too_much_drift_stops_the_run_and_leaves_the_folder_free(model, tmp_path):
    source, run = write_jsonl(tmp_path / "in.jsonl", random_texts(50, 100)), tmp_path / "run"
    stopped = fastppl("score", model, source, "-o", run, "--precision", "int8", "--max-drift", 1e-7)
    assert (stopped.returncode, stopped.stdout) == (1, "")
    assert "--precision fp32" in stopped.stderr
    exact = fastppl("score", model, source, "-o", run, "--json")
    assert exact.returncode == 0
    assert "drift" not in json.loads(exact.stdout)
    assert (
        fastppl("score", model, "--text", "some text", "--precision", "int8", "--max-drift", 0).returncode
        == 1
    )


def test_the_check_is_made_once_a_run_and_its_limit_holds_at_each_resume(model, tmp_path, monkeypatch):
    job = model, write_jsonl(tmp_path / "in.jsonl", random_texts(50, 100)), tmp_path / "run"
    first = score_corpus(*job, precision="int8")
    assert 0 < abs(first.to_dict()["drift"]["signed"]) <= first.to_dict()["drift"]["mean_absolute"]
    monkeypatch.delattr(Scorer, "drift")
    assert score_corpus(*job, precision="int8").drift == first.drift
    with pytest.raises(DriftError):
        score_corpus(*job, precision="int8", max_drift=0)


@pytest.mark.parametrize(("count", "limit", "stops"), [(900, None, True), (1, None, False), (900, 20, False)])
def test_files_that_join_a_run_are_checked_if_enough_of_them_is_scored(
    count, limit, stops, model, tmp_path, monkeypatch
):
    job = model, write_jsonl(tmp_path / "in/a.jsonl", random_texts(30, 100)).parent, tmp_path / "run"
    first = score_corpus(*job, precision="int8", limit=limit)
    added = write_jsonl(tmp_path / "in/b.jsonl", ["another script"] * count)
    monkeypatch.setattr(
        Scorer, "drift", lambda _, texts: Drift(0, 0.5 * (set(texts) == {"another script"}), 1, 9)
    )
    if stops:
        with pytest.raises(DriftError, match=r"50\.00%"):
            score_corpus(*job, precision="int8", limit=limit)
        added.unlink()
    assert score_corpus(*job, precision="int8", limit=limit).drift == first.drift
