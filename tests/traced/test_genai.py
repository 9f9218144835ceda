"""What onnxruntime-genai's builder writes, against those graphs' own logits."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from fastppl import Scorer
from fastppl.exporter import ModelError
from helpers import REFERENCE_TEXT, make_checkpoint, written
from traced.models import assert_as_own_logits

pytestmark = pytest.mark.transformers

# The vocabulary is more than one tile of a quantized head.
CONFIG = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "vocab_size": 9000,
    "architectures": ["LlamaForCausalLM"],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("original"), "llama", config=CONFIG)


@pytest.fixture
def build(original, tmp_path, monkeypatch):
    """Runs the builder in this process, which spares it an import of PyTorch for each graph."""
    scripts = Path(find_spec("onnxruntime_genai").origin).parent / "models"
    monkeypatch.syspath_prepend(scripts)

    def build(precision, *options, provider="cpu", model=original):
        folder = tmp_path / "built"
        arguments = ["-i", model, "-o", folder, "-p", precision, "-e", provider, "-c", tmp_path / "cache"]
        arguments += ["--extra_options", "hf_token=false", *options]
        monkeypatch.setattr(sys, "argv", ["builder", *map(str, arguments)])
        runpy.run_path(str(scripts / "builder.py"), run_name="__main__")
        return folder

    return build


@pytest.mark.parametrize(
    ("precision", "options", "provider"),
    [
        ("int4", [], "cpu"),
        (
            "int4",
            ["is_symmetric=false", "shared_embeddings=false", "op_types_to_quantize=MatMul/Gather"],
            "cpu",
        ),
        ("int4", ["use_qdq=true", "shared_embeddings=false"], "cpu"),
        ("int4", [], "cuda"),
        ("int8", [], "cpu"),
        ("fp16", [], "cpu"),
    ],
)
def test_a_graph_is_scored_by_its_own_logits(precision, options, provider, build):
    folder = build(precision, *options, provider=provider)
    assert_as_own_logits(folder, folder / "model.onnx", precision, head_size=16)


def test_a_graph_in_fp32_with_a_sliding_window_scores_as_its_original(build, tmp_path):
    # The builder rounds the square root of the width to two decimals, so this width has a whole one.
    config = {"architectures": ["Gemma2ForCausalLM"], "hidden_size": 144, "query_pre_attn_scalar": 16}
    original = make_checkpoint(tmp_path / "original", "gemma2", config=config)
    written(original / "tokenizer_config.json", '{"tokenizer_class": "PreTrainedTokenizerFast"}')
    models = build("fp32", model=original), original
    np.testing.assert_allclose(
        *(Scorer(model).score([REFERENCE_TEXT, "a"])["nll"] for model in models), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("option", "words"),
    [("prune_lm_head=true", "only for the last token"), ("exclude_embeds=true", "embeddings")],
)
def test_a_graph_that_cannot_score_a_text_says_why(option, words, build):
    with pytest.raises(ModelError, match=words):
        Scorer(build("int4", option))
