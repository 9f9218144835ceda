"""Choosing and driving devices. CPU sessions stand in for the cards."""

import logging
import pickle
from collections import Counter

import onnxruntime as ort
import pytest

from fastppl import Scorer, score_corpus
from fastppl.engine.backends import providers
from fastppl.errors import DeviceError, DriftError, UsageError
from fastppl.exporter import ModelError, export
from helpers import fastppl, random_texts, write_jsonl

TEXTS = random_texts(200, 400)


class Rig:
    def __init__(self):
        self.present, self.batches = {"cuda", "cpu"}, Counter()
        self.room, self.error, self.refusals = float("inf"), 0, 0
        self.accidents = 0
        self.starts = lambda kind, graph: True

    def start(self, kind, card, graph, optimize=False):
        if not self.starts(kind, graph):
            raise DeviceError(f"{kind} cannot start")
        session, rig = ort.InferenceSession(graph, providers=["CPUExecutionProvider"]), self

        class Card:
            def run(self, names, feed, options=None):
                if rig.accidents:
                    rig.accidents -= 1
                    raise RuntimeError("CUDA failure 2: out of memory")
                if "positions" in feed and feed["input_ids"].size + len(feed["positions"]) > rig.room:
                    rig.refusals += 1
                    raise RuntimeError("BFCArena: Failed to allocate memory for requested buffer of size 9")
                rig.batches[card] += 1
                return [session.run(names, feed, options)[0] + rig.error]

        return Card()


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(providers, "start_session", rig.start)
    monkeypatch.setattr(providers, "seems_present", lambda kind: kind in rig.present)
    monkeypatch.setattr(
        "fastppl.engine.backends.devices._BATCH_TOKENS", {"cpu": 512, "cuda": 2048, "webgpu": 1024}
    )
    return rig


@pytest.fixture(scope="module")
def expected(scorer):
    return pytest.approx(scorer.score(TEXTS)["nll"].to_pylist(), rel=1e-5)


@pytest.mark.skipif(providers.seems_present("cuda"), reason="CUDA may start here")
def test_cuda_that_cannot_start_is_an_error_and_no_run_on_the_cpu(model, tmp_path):
    result = fastppl(
        "score", model, write_jsonl(tmp_path / "in.jsonl", ["a"]), "--device", "cuda", "-o", tmp_path / "run"
    )
    assert (result.returncode, result.stdout, "onnxruntime-gpu" in result.stderr) == (1, "", True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"device": "tpu"},
        {"device": "cuda:a"},
        {"device": "cuda", "precision": "int8"},
        {"device": "cpu", "precision": "fp16"},
    ],
)
def test_what_no_device_does_is_wrong_usage(options):
    with pytest.raises(UsageError, match="--device"):
        Scorer("no model is looked for", **options)


def test_several_cards_share_the_work(rig, model, expected):
    scorer = pickle.loads(pickle.dumps(Scorer(model, device="cuda:0,2")))
    rig.batches.clear()
    assert scorer.score(TEXTS)["nll"].to_pylist() == expected
    assert set(rig.batches) == {0, 2}
    assert scorer.settings["device"] == "cuda:0,2"


@pytest.mark.parametrize("room", [1000, 230])
def test_batches_and_tiles_shrink_when_memory_runs_out(room, rig, model, expected):
    rig.room = room
    assert Scorer(model, device="cuda").score(TEXTS)["nll"].to_pylist() == expected
    assert 0 < rig.refusals < rig.batches[0] / 4


def test_a_window_that_cannot_fit_says_what_to_do(rig, model):
    rig.room = 150
    with pytest.raises(DeviceError, match=r"too little memory.*--window"):
        Scorer(model, device="cuda").score(TEXTS)


def test_a_device_that_computes_wrongly_is_refused(rig, model):
    rig.error = 0.002
    with pytest.raises(DeviceError, match=r"cuda:0 in fp32 is off by 0\.002"):
        Scorer(model, device="cuda")
    assert Scorer(model).settings["device"] == "cpu"


def test_auto_takes_the_best_device_that_works_and_says_so(rig, model, scorer, caplog):
    caplog.set_level(logging.INFO, "fastppl")
    rig.present.add("webgpu")
    assert Scorer(model).settings["device"] == "cuda:0"
    assert Scorer(model, precision="int8").settings["device"] == "cpu"
    assert Scorer(scorer.bundle.folder).settings["device"] == "cpu"
    rig.starts = lambda kind, graph: kind != "cuda"
    assert Scorer(model).settings["device"] == "webgpu"
    assert caplog.messages[-1] == "--device auto chose webgpu."
    rig.present = {"cpu"}
    with pytest.raises(DeviceError, match="fp16 needs a GPU"):
        Scorer(model, precision="fp16")


def test_a_bundle_for_another_device_says_how_to_export(rig, model, tmp_path):
    with pytest.raises(ModelError, match="--device cuda"):
        Scorer(export(model, tmp_path).folder, device="cuda")
    with pytest.raises(ModelError, match="The bundle has no fp16"):
        Scorer(tmp_path, precision="fp16")


@pytest.mark.parametrize("fp32_fits", [True, False])
def test_fp16_passes_the_drift_guard(fp32_fits, rig, model, tmp_path):
    rig.starts = lambda kind, graph: fp32_fits or getattr(graph, "name", "") != "fp32.onnx"
    job = model, write_jsonl(tmp_path / "in.jsonl", TEXTS[:20])
    assert 0 < score_corpus(*job, precision="fp16").drift.mean_absolute < 1e-3
    with pytest.raises(DriftError, match="fp16 changes"):
        score_corpus(*job, precision="fp16", max_drift=0)


def test_a_run_begun_on_a_gpu_goes_on_without_one(rig, model, tmp_path):
    job = model, write_jsonl(tmp_path / "in.jsonl", TEXTS), tmp_path / "run"
    score_corpus(*job, device="cuda", limit=50)
    assert score_corpus(*job, device="cpu").documents == len(TEXTS)


def test_memory_that_the_other_batch_had_taken_shrinks_nothing(rig, model, expected):
    scorer = Scorer(model, device="cuda")
    rig.batches.clear()
    scorer.score(TEXTS)
    usual, rig.accidents = rig.batches.pop(0), 1
    assert scorer.score(TEXTS)["nll"].to_pylist() == expected
    assert (rig.accidents, rig.batches[0]) == (0, usual)
