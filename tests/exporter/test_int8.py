import shutil

import numpy as np
import onnx
import pytest

from configs import CONFIGS, CONTEXT, VOCABULARY
from fastppl import Scorer
from fastppl.exporter import ModelError, export
from fastppl.exporter.decoder import Linear
from fastppl.exporter.int8.calibration import Statistics
from fastppl.exporter.int8.rounding import WeightRounder
from helpers import END, REFERENCE_TEXT, VALUES, make_checkpoint, reference_ids, token_log_probs


def assert_cannot_saturate(weight):
    """`weight` is [inputs, outputs]. x86 without VNNI sums a[2i] w[2i] + a[2i+1] w[2i+1] in an int16."""
    weight = np.pad(weight.astype(np.int64), [(0, len(weight) % 2), (0, 0)])
    for first, second in ((255, 0), (0, 255), (255, 255)):
        assert np.abs(first * weight[0::2] + second * weight[1::2]).max() < 2**15
    assert 255 * np.abs(weight).sum(axis=0).max() < 2**31  # Every CPU sums the whole column in an int32.


@pytest.mark.parametrize("name", CONFIGS)
def test_no_sum_can_saturate_and_every_linear_is_int8(name, tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, name), precision="int8")
    graph = onnx.load(scorer.bundle.graph("int8")).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = [tensors[node.input[1]] for node in graph.node if node.op_type == "MatMulIntegerToFloat"]
    assert sum(weight.size for weight in weights) == scorer.bundle.manifest.matmul_weights
    for weight in weights:
        assert weight.dtype == np.int8
        assert_cannot_saturate(weight)


@pytest.mark.parametrize("inputs", [1, 2, 7, 130])
def test_rounding_keeps_the_bound_for_the_worst_weights(inputs):
    random = np.random.default_rng(0)
    # Inputs that move together make the error feedback large; equal weights put every pair on the bound.
    x = (random.normal(size=(500, 1)) + 0.01 * random.normal(size=(500, inputs))).astype(np.float32)
    weight = np.float32(
        [np.ones(inputs), -np.ones(inputs), np.zeros(inputs), *random.uniform(0.99, 1, (50, inputs))]
    )
    rounded = WeightRounder(Statistics.of(x))(Linear(weight))
    assert_cannot_saturate(rounded.weight.T)
    np.testing.assert_allclose(rounded.weight * rounded.scale[:, None], weight, atol=0.05)


@pytest.mark.parametrize("name", CONFIGS)
def test_int8_is_near_transformers_and_exact_after_the_start_token(name, int8_graph, tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, name), precision="int8")
    errors = token_log_probs(scorer, [END, *reference_ids()[1:]]) - VALUES[name]["started"]
    assert abs(errors[0]) < 1e-5
    assert 1e-4 < errors.std() < 0.1
    for window, stride, start_token, nll in VALUES[name]["documents"]:
        if start_token == END:
            windowed = Scorer(tmp_path, precision="int8", window=window, stride=stride)
            assert windowed.score([REFERENCE_TEXT])["nll"][0].as_py() == pytest.approx(nll, rel=3e-3)


def plant_outliers(tensors):
    """Makes a few channels 64 times as large, and the weights that read them as small: the same model."""

    def scale(name, index, factor):
        tensors[f"model.layers.{name}.weight"][index] *= factor

    gain = tensors["model.layers.0.input_layernorm.weight"]
    gain[5] = (gain[5] + 1) * 64 - 1
    for part in ("qkv", "z", "a", "b"):
        scale(f"0.linear_attn.in_proj_{part}", np.s_[:, 5], 1 / 64)
    scale("0.linear_attn.in_proj_qkv", 40, 64)
    scale("0.linear_attn.conv1d", 40, 1 / 64)
    scale("0.linear_attn.norm", 3, 64)
    scale("0.linear_attn.out_proj", np.s_[:, 3::12], 1 / 64)
    scale("1.self_attn.v_proj", 7, 64)
    scale("1.self_attn.o_proj", np.s_[:, 7:48:16], 1 / 64)


def test_outliers_around_linear_attention_and_output_gates_cost_no_accuracy(int8_graph, tmp_path):
    plain = make_checkpoint(tmp_path / "plain", "qwen3_5")
    planted = make_checkpoint(tmp_path / "planted", "qwen3_5", edit=plant_outliers)
    windows = [[END, *ids] for ids in np.random.default_rng(0).integers(0, VOCABULARY, (16, CONTEXT))]
    scorers = Scorer(plain), Scorer(plain, precision="int8"), Scorer(planted, precision="int8")
    exact, *rounded = (np.array([token_log_probs(scorer, ids) for ids in windows]) for scorer in scorers)
    plain_error, planted_error = (np.abs(log_probs - exact).mean() for log_probs in rounded)
    assert planted_error < 1.1 * plain_error


def test_the_probabilities_of_all_tokens_sum_to_one(model, int8_graph):
    scorer = Scorer(model, precision="int8")
    log_probs = [token_log_probs(scorer, [END, 5, 6, target])[-1] for target in range(1100)]
    assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("start_token", ["none", 10])
def test_another_first_token_is_refused(model, start_token):
    with pytest.raises(ValueError, match=r"start token, 256.*--precision fp32"):
        Scorer(model, precision="int8", start_token=start_token)


def test_a_model_with_no_start_token_is_refused(tmp_path):
    make_checkpoint(tmp_path, config={"bos_token_id": None, "eos_token_id": None})
    with pytest.raises(ModelError, match="int8 needs one"):
        Scorer(tmp_path, precision="int8", start_token=0)


def test_a_bundle_depends_on_the_model_alone(model, tmp_path):
    first, second = (export(model, tmp_path / name, precision="int8").folder for name in "ab")
    assert all(path.read_bytes() == (second / path.name).read_bytes() for path in first.iterdir())


def test_a_moved_int8_bundle_measures_its_own_drift(scorer, tmp_path):
    export(make_checkpoint(tmp_path / "model"), tmp_path / "bundle", precision="int8")
    shutil.rmtree(tmp_path / "model")
    moved = (tmp_path / "bundle").rename(tmp_path / "elsewhere")
    assert Scorer(moved).settings["precision"] == "int8"
    assert 0 < Scorer(moved).drift([REFERENCE_TEXT]).mean_absolute < 0.01
    assert Scorer(moved, precision="fp32").score(["some text"]) == scorer.score(["some text"])


def test_an_fp32_bundle_says_how_to_get_int8(model, tmp_path):
    with pytest.raises(ModelError, match="--precision int8"):
        Scorer(export(model, tmp_path).folder, precision="int8")


@pytest.mark.parametrize("name", ["gpt2-untied-relu", "llama-biases", "neox"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_quantizing_does_not_turn_nan_into_a_number(name, poison, int8_graph, tmp_path):
    def poisoned(token):
        def edit(tensors):
            next(iter(tensors.values()))[token] = poison  # The input embedding comes first.

        return make_checkpoint(tmp_path / str(token), name, edit=edit)

    table = Scorer(poisoned(1), precision="int8").score(["good", "bad\1 text"])
    assert table["status"].to_pylist() == ["ok", "error"]
    with pytest.raises(ModelError, match="cannot be quantized"):
        Scorer(poisoned(ord("e")), precision="int8")
