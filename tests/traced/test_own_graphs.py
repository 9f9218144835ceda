"""A user's own quantized graph. test_genai.py and test_optimum.py try those that real exporters write."""

import json
import pickle
import shutil

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from configs import VOCABULARY
from fastppl import Scorer, score_corpus
from fastppl.errors import DeviceError, UsageError
from fastppl.exporter import ModelError, export
from helpers import END, fastppl, make_checkpoint, random_texts, write_jsonl, written
from traced.models import assert_as_own_logits, own_log_probs

# Each token's state is the sum of the embeddings up to it. The logits are capped, and have a bias.
GRAPH = f"""<ir_version: 9, opset_import: ["": 17]>
sums (int64[batch_size, length] input_ids) => (float[batch_size, length, {VOCABULARY}] logits) {{
    axis = Constant<value_int = 1>()
    cap = Constant<value_float = 4.0>()
    embedded = Gather(embedding, input_ids)
    hidden = CumSum(embedded, axis)
    product = MatMul(hidden, head)
    biased = Add(bias, product)
    squashed = Tanh(biased)
    logits = Mul(squashed, cap)
}}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder as the Hub has them, with the config above onnx/model.onnx and onnx/model_int8.onnx."""
    folder = make_checkpoint(tmp_path_factory.mktemp("exported"))
    (folder / "model.safetensors").unlink()
    (folder / "onnx").mkdir()
    model = onnx.parser.parse_model(GRAPH)
    random = np.random.default_rng(0)
    for name, shape in {"embedding": (VOCABULARY, 16), "head": (16, VOCABULARY), "bias": VOCABULARY}.items():
        weight = 0.2 * random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, folder / "onnx/model.onnx")
    quantize_dynamic(folder / "onnx/model.onnx", folder / "onnx/model_int8.onnx")
    return folder


def test_a_graph_with_one_scale_for_a_batch_scores_each_document_alone(folder):
    graph = folder / "onnx/model_int8.onnx"
    assert_as_own_logits(graph, graph, "int8")


def test_a_bias_and_a_soft_cap_go_into_the_tiled_head(folder):
    scorer = Scorer(folder, per_token=True)
    (scores,) = scorer.score(["some words"])["token_logprobs"].to_pylist()
    expected = own_log_probs(folder / "onnx/model.onnx", [END, *b"some words"], 0)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert not scorer.bundle.manifest.whole_logits
    assert (scorer.settings["precision"], scorer.settings["quantization"]) == ("fp32", None)


def test_a_run_has_no_guard_and_is_compared_with_its_original(folder, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", random_texts(30, 40))
    exact = score_corpus(folder, corpus, output=tmp_path / "fp32")
    own = score_corpus(folder / "onnx/model_int8.onnx", corpus, output=tmp_path / "int8", max_drift=1e-9)
    assert own.drift is None
    assert own.nll != exact.nll
    _, compared = json.loads(fastppl("compare", tmp_path / "fp32", tmp_path / "int8", "--json").stdout)[
        "runs"
    ]
    assert compared["differing_settings"]["precision"] == ["fp32", "int8"]


def test_a_copy_and_a_bundle_of_it_score_alike(folder, tmp_path):
    scorer = Scorer(folder / "onnx/model_int8.onnx")
    bundle = export(folder / "onnx/model_int8.onnx", tmp_path / "bundle")
    for other in (pickle.loads(pickle.dumps(scorer)), Scorer(bundle.folder)):
        assert other.precision == "int8"
        assert other.score(["a", "text"]) == scorer.score(["a", "text"])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_takes_no_precision_but_its_own(precision, folder):
    assert Scorer(folder / "onnx/model_int8.onnx", precision="int8").precision == "int8"
    with pytest.raises(UsageError, match="in int8, and runs as it is"):
        Scorer(folder / "onnx/model_int8.onnx", precision=precision)


@pytest.mark.parametrize(("first", "start"), [("<s>", 1), ("<pad>", 0)])
def test_the_bos_that_genai_makes_up_does_not_begin_a_text(first, start, folder, tmp_path):
    shutil.copy(folder / "onnx/model.onnx", tmp_path)
    model = {"bos_token_id": 1, "eos_token_id": 0, "context_length": 99}
    written(tmp_path / "genai_config.json", json.dumps({"model": model}))
    vocabulary = {"type": "BPE", "vocab": {"</s>": 0, first: 1, "a": 2}, "merges": []}
    written(
        tmp_path / "tokenizer.json", json.dumps({"version": "1.0", "added_tokens": [], "model": vocabulary})
    )
    assert Scorer(tmp_path).settings["start_token"] == start


def test_a_gpu_is_refused_in_a_way_that_lets_auto_go_on(folder, monkeypatch):
    monkeypatch.setattr("fastppl.engine.loading.check_device", lambda *_: None)
    with pytest.raises(DeviceError, match="only on a CPU"):
        Scorer(folder / "onnx/model_int8.onnx", device="cuda")


def test_a_folder_means_its_only_graph_and_lists_several(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "onnx/model.onnx").rename(copy / "model_fp32.onnx")
    with pytest.raises(ModelError, match=r"several graphs.*model_fp32\.onnx.*model_int8\.onnx"):
        Scorer(copy)
    (copy / "model_fp32.onnx").unlink()
    assert Scorer(copy).precision == "int8"
    (copy / "config.json").unlink()
    with pytest.raises(ModelError, match=r"no config\.json beside it"):
        Scorer(copy / "onnx/model_int8.onnx")
