import gzip
import io
import json
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

from fastppl import Scorer, score_corpus
from fastppl.corpus.text_sample import sample_corpus
from fastppl.drift import Drift, PooledDrift, sample_texts
from fastppl.errors import DriftError
from fastppl.run.drift_guard import DriftGuard
from helpers import fastppl, random_texts, rows, write_jsonl


def test_drift_is_signed_overall_and_absolute_by_document():
    exact = pa.table({"tokens": [10, 30, 0, 5], "nll": [20.0, 100.0, 0.0, 9.0]})
    reduced = pa.table({"tokens": [10, 30, 0, 0], "nll": [22.0, 98.0, 0.0, 0.0]})
    assert Drift.between(exact, reduced) == Drift(0, pytest.approx((2 + 2) / 120), 2, 40, failed=1)


@pytest.mark.parametrize(("count", "length"), [(1, 10**6), (3, 5000), (500, 5000), (5000, 20)])
def test_the_sample_is_about_2000_tokens_from_all_over(count, length):
    texts = [f"{index:04}".ljust(length, "x") for index in range(count)]
    chosen = sample_texts(texts, lambda text: np.zeros(len(text) // 4))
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


def test_a_document_of_tiny_loss_does_not_swamp_the_figure():
    exact = pa.table({"tokens": [400, 400], "nll": [10.0, 1200.0]})
    reduced = pa.table({"tokens": [400, 400], "nll": [10.4, 1199.0]})
    assert Drift.between(exact, reduced).mean_absolute == pytest.approx(1.4 / 1210)


def test_samples_are_pooled_by_the_text_that_they_stand_for():
    large = PooledDrift(Drift(0.01, 0.01, 3, 30), rows=90, text_bytes=900)
    small = PooledDrift(Drift(-0.09, 0.11, 2, 20, failed=1), rows=10, text_bytes=100)
    no_text = PooledDrift(Drift(None, None, 0, 0), rows=5, text_bytes=5000)
    pooled = Drift(pytest.approx(0), pytest.approx(0.02), 5, 50, failed=1)
    assert no_text + large + small == PooledDrift(pooled, rows=105, text_bytes=1000)


@pytest.fixture
def later_half_drifts(tmp_path, monkeypatch):
    """A gzip file, and a guard for which the texts of its later half are 4% off."""

    def drift(_, texts):
        return Drift(0, 0.04 * texts.count("late") / len(texts), len(texts), 9)

    monkeypatch.setattr(Scorer, "drift", drift)
    monkeypatch.setattr("fastppl.run.drift_guard.SAMPLE_CHARS", 1000)  # These texts are very short.
    padding = np.random.default_rng(0).bytes
    texts = ["early"] * 5000 + ["late"] * 5000
    lines = (json.dumps({"text": text, "padding": padding(60).hex()}) + "\n" for text in texts)
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), 1))
    return tmp_path / "in.jsonl.gz"


def limit_first_sample(monkeypatch, size):
    monkeypatch.setattr(sys.modules[sample_corpus.__module__], "SAMPLE_READ_BYTES", size)
    monkeypatch.setattr("fastppl.run.progress.SAMPLE_READ_BYTES", size)


def test_the_sample_spans_a_compressed_file(later_half_drifts, model, tmp_path):
    with pytest.raises(DriftError, match=r"by (1\.[7-9]|2\.[0-2])\d%"):
        score_corpus(model, later_half_drifts, tmp_path / "run", precision="int8")
    assert not list(tmp_path.glob("run/*.parquet"))


def test_an_input_too_large_for_the_sample_is_measured_again_at_the_end(
    later_half_drifts, model, tmp_path, monkeypatch
):
    limit_first_sample(monkeypatch, 1000)
    job = model, later_half_drifts, tmp_path / "run"
    for _ in range(2):
        with pytest.raises(DriftError):
            score_corpus(*job, precision="int8")
        assert len(rows(job[2])) == 10_000
    summary = score_corpus(*job, precision="int8", max_drift=0.05)
    assert (summary.complete, summary.drift.mean_absolute) == (True, pytest.approx(0.02, abs=0.003))


def test_a_long_run_stops_once_the_text_so_far_drifts_too_much(
    later_half_drifts, model, tmp_path, monkeypatch
):
    limit_first_sample(monkeypatch, 1000)
    monkeypatch.setattr("fastppl.run.drift_guard.time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr("fastppl.run.drift_guard._USUAL_CHECK_SECONDS", 0)  # So a stage is one batch.
    job = model, later_half_drifts, tmp_path / "run"
    with pytest.raises(DriftError):
        score_corpus(*job, precision="int8")
    assert 6000 < len(rows(job[2])) < 9000
    assert score_corpus(*job, precision="int8", max_drift=0.05).documents == len(rows(job[2])) == 10_000


def test_rows_that_an_interruption_left_unsampled_are_sampled_at_the_end(
    later_half_drifts, model, tmp_path, monkeypatch
):
    limit_first_sample(monkeypatch, 1000)
    job = model, later_half_drifts, tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DriftGuard, "check_stage", Mock(side_effect=KeyboardInterrupt))
        score_corpus(*job, precision="int8")
    with pytest.raises(DriftError, match=r"by (1\.[7-9]|2\.[0-2])\d%"):
        score_corpus(*job, precision="int8")


def test_a_small_new_file_is_pooled_with_the_text_before_it(later_half_drifts, model, tmp_path, monkeypatch):
    limit_first_sample(monkeypatch, 1000)
    options = {"output": tmp_path / "run", "precision": "int8", "max_drift": 0.03}
    score_corpus(model, later_half_drifts, **options)
    added = write_jsonl(tmp_path / "more.jsonl", ["late"] * 200)
    summary = score_corpus(model, [later_half_drifts, added], **options)
    assert summary.drift.mean_absolute == pytest.approx(0.021, abs=0.003)


def test_the_sample_spans_the_records_that_a_limited_sample_is_drawn_from(later_half_drifts, model):
    with pytest.raises(DriftError):
        score_corpus(model, later_half_drifts, precision="int8", sample=0.01, limit=100)


def test_a_pipe_is_measured_past_its_start(later_half_drifts, model, monkeypatch):
    lines = gzip.decompress(later_half_drifts.read_bytes()).splitlines(keepends=True)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(b"".join(lines[:5000] * 2 + lines))))
    summary = score_corpus(model, "-", precision="int8", max_drift=0.05)
    assert summary.drift.mean_absolute == pytest.approx(0.01, abs=0.003)
