"""The WebGPU path for real. Without a GPU, .ci/run shows how to run it on SwiftShader."""

import json

import numpy as np
import onnxruntime as ort
import pytest

from configs import CONFIGS
from fastppl import Scorer
from fastppl.engine.backends import providers
from fastppl.errors import DeviceError
from fastppl.exporter import export
from helpers import VALUES, fastppl, make_checkpoint, random_texts, reference_ids, token_log_probs

pytestmark = pytest.mark.webgpu

# Sizes, indices and rotary angles.
LIGHT = {"Cast", "Concat", "Gather", "Reshape", "Shape", "Squeeze", "Unsqueeze", "Range"}
LIGHT |= {"Div", "Greater", "Min", "Mul", "Sub", "Where", "Cos", "Sin"}
EVERY_OPERATOR = ["gpt2", "neox", "gemma2", "qwen3", "phi3-longrope", "ministral3", "qwen3_5"]


@pytest.mark.parametrize("name", EVERY_OPERATOR)
def test_a_model_matches_transformers_and_the_cpu(name, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.exporter.graph.head.GPU_TILE", 512)
    scorer = Scorer(
        export(make_checkpoint(tmp_path, name), tmp_path / "bundle", device="webgpu").folder, device="webgpu"
    )
    np.testing.assert_allclose(token_log_probs(scorer, reference_ids()), VALUES[name]["unstarted"], atol=1e-4)
    texts = random_texts(4, 30)
    np.testing.assert_allclose(
        scorer.score(texts)["nll"], Scorer(tmp_path, device="cpu").score(texts)["nll"], 1e-5
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CONFIGS)
def test_only_light_nodes_stay_on_the_cpu(name, precision, tmp_path):
    bundle = export(
        make_checkpoint(tmp_path, name), tmp_path / "bundle", device="webgpu", precision=precision
    )
    assert providers.operators_on_cpu(providers.start_session("webgpu", 0, bundle.graph(precision))) <= LIGHT


def test_a_heavy_node_on_the_cpu_is_refused(model, tmp_path):
    with pytest.raises(DeviceError, match="no kernel for this graph's Attention"):
        providers.start_session("webgpu", 0, export(model, tmp_path, device="cuda").graph("fp32"))


def test_auto_takes_no_software_adapter_and_the_command_takes_it_when_asked(model):
    if providers._adapters()[0].device.type == ort.OrtHardwareDeviceType.GPU:
        pytest.skip("this is a real GPU")
    auto, asked = (
        json.loads(fastppl("score", model, "--text", "words", "--json", "--device", name).stdout)
        for name in ("auto", "webgpu")
    )
    assert (auto["settings"]["device"], asked["settings"]["device"]) == ("cpu", "webgpu")
    assert asked["nll"] == pytest.approx(auto["nll"], rel=1e-5)
    half = fastppl("score", model, "--text", "words", "--device", "webgpu", "--precision", "fp16")
    assert (half.returncode, "cannot run in fp16" in half.stderr) == (1, True)  # SwiftShader has none.
