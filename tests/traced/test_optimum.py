"""The optimum route against PyTorch, on tiny random models. It runs under transformers 4."""

import io
import json
import pickle
import shutil

import numpy as np
import pytest

from configs import CONFIGS
from fastppl import Scorer
from fastppl.exporter import ModelError, export
from fastppl.exporter.probe import built_in_passages
from fastppl.exporter.tokenizer.codec import Tokenizer
from fastppl.exporter.traced.exporters import CAUSAL_TYPES
from helpers import (
    REFERENCE_TEXT,
    VALUES,
    fastppl,
    make_checkpoint,
    reference_ids,
    token_log_probs,
    written,
)
from traced.models import assert_as_own_logits, assert_as_pytorch, assert_details_as_pytorch, saved

pytestmark = pytest.mark.optimum

MODELS = {
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 16, "max_position_embeddings": 160},
    "bloom": {},
    "gptj": {"rotary_dim": 4, "n_positions": 160},  # Its head has a bias.
    "falcon": {"max_position_embeddings": 160},
    "granite": {"intermediate_size": 64, "max_position_embeddings": 160, "logits_scaling": 3.0},
}


@pytest.mark.parametrize("kind", MODELS)
def test_another_architecture_is_scored_with_our_head(kind, tmp_path):
    model = saved(tmp_path, kind, MODELS[kind], safe_serialization=kind != "opt")
    scorer = Scorer(tmp_path)
    assert_as_pytorch(scorer, model)
    assert_details_as_pytorch(Scorer(tmp_path, per_token=True, signals=True), model)
    assert scorer.bundle.manifest.route == "optimum"
    assert not scorer.bundle.manifest.whole_logits


@pytest.mark.parametrize(
    ("kind", "task", "opset"),
    [
        ("gptj", "", None),
        ("opt", "-with-past", None),
        ("bloom", "-with-past", None),
        ("gpt2", "-with-past", 14),
    ],
)
def test_a_folder_that_optimum_wrote_needs_no_pytorch(kind, task, opset, tmp_path, monkeypatch):
    from optimum.exporters.onnx import onnx_export_from_model

    model = saved(tmp_path / "model", kind, MODELS.get(kind, {}))
    monkeypatch.setenv("FORCE_ONNX_EXTERNAL_DATA", str(int(kind == "gptj")))
    onnx_export_from_model(
        model, folder := tmp_path / "onnx", opset, task=f"text-generation{task}", do_validation=False
    )
    shutil.copy(tmp_path / "model" / "tokenizer.json", folder)
    monkeypatch.setattr("fastppl.exporter.traced.exporters.find_spec", lambda _: None)
    bundle = export(folder, tmp_path / "bundle", device="webgpu" if opset else "cpu")
    if kind == "opt":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(folder / "model.onnx", folder / "model.onnx")
        assert_as_own_logits(folder, folder / "model.onnx", "int8")
    shutil.rmtree(folder)
    assert not bundle.manifest.whole_logits
    assert_as_pytorch(Scorer(bundle.folder), model)
    if kind == "bloom":
        with pytest.raises(ValueError, match="2048"):
            Scorer(bundle.folder, window=3000)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_native_config_as_transformers_4_writes_it_is_understood(name, tmp_path):
    from transformers import AutoConfig

    if "rope_parameters" in CONFIGS[name]:
        pytest.skip("this config is in the form of transformers 5")
    AutoConfig.from_pretrained(make_checkpoint(tmp_path, name)).save_pretrained(tmp_path)
    np.testing.assert_allclose(
        token_log_probs(Scorer(tmp_path), reference_ids()), VALUES[name]["unstarted"], atol=1e-4
    )


def test_a_native_family_with_only_older_files_stays_native(tmp_path):
    import sentencepiece
    import torch
    from safetensors.torch import load_file

    make_checkpoint(tmp_path, "llama-biases")  # Its rope_parameters are news to transformers 4.
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    for name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / name).unlink()
    options = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "character_coverage": 0.98,
    }
    lines = "\n".join(built_in_passages()).splitlines()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=(trained := io.BytesIO()), vocab_size=1100, **options
    )
    written(tmp_path / "tokenizer.model", trained.getvalue())

    scorer = Scorer(export(tmp_path, tmp_path / "bundle", precision="int8").folder, precision="fp32")
    np.testing.assert_allclose(
        token_log_probs(scorer, reference_ids()), VALUES["llama-biases"]["unstarted"], atol=1e-4
    )
    text = REFERENCE_TEXT.strip()
    expected = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()).encode(text)
    assert Tokenizer(scorer.bundle.tokenizer).encode(text).tolist() == expected


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    import torch

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (make_checkpoint(tmp_path) / "model.safetensors").unlink()
    torch.save({"weight": Touch()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="could not take"):
        Scorer(tmp_path)
    assert not (tmp_path / "ran").exists()


OWN_CODE = """
import torch, transformers
open({marker!r}, "w").close()

class OwnConfig(transformers.GPTJConfig):
    model_type = "own"

class OwnForCausalLM(transformers.GPTJForCausalLM):
    config_class = OwnConfig

    def forward(self, input_ids, attention_mask=None, use_cache=None):
        output = super().forward(input_ids, attention_mask=attention_mask, use_cache=False)
        output.logits = output.logits * {factor}
        return output
"""


def with_own_code(folder, factor):
    model = saved(folder, "gptj", MODELS["gptj"])
    written(folder / "own.py", OWN_CODE.format(marker=str(folder / "ran"), factor=factor))
    own = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"},
    }
    written(folder / "config.json", json.dumps(json.loads((folder / "config.json").read_bytes()) | own))
    return model


def test_a_models_own_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    model = with_own_code(tmp_path, "1")
    refused = fastppl("score", tmp_path, "--text", "a")
    assert (refused.returncode, "--trust-remote-code" in refused.stderr) == (1, True)
    assert not (tmp_path / "ran").exists()
    assert (
        json.loads(fastppl("score", tmp_path, "--text", "a", "--trust-remote-code", "--json").stdout)[
            "tokens"
        ]
        == 1
    )
    assert_as_pytorch(pickle.loads(pickle.dumps(Scorer(tmp_path, trust_remote_code=True))), model)


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        ("(2 if input_ids.shape[1] > 100 else 1)", "at the full window"),
        ("input_ids.float().mean().log()", "on a ragged batch"),
    ],
)
def test_a_graph_that_is_right_only_as_it_was_traced_is_not_accepted(factor, words, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    with_own_code(tmp_path, factor)
    with pytest.raises(ModelError, match=f"differs from PyTorch {words}"):
        export(tmp_path, tmp_path / "bundle", trust_remote_code=True)
    assert not (tmp_path / "bundle").exists()


def test_experts_that_trace_by_the_tokens_they_get_are_not_accepted(tmp_path, monkeypatch):
    saved(
        tmp_path,
        "mixtral",
        {
            "num_local_experts": 4,
            "num_key_value_heads": 2,
            "intermediate_size": 16,
            "max_position_embeddings": 160,
        },
    )
    with pytest.raises(ModelError, match="needs the transformers extra"):
        Scorer(tmp_path)
    monkeypatch.setattr("fastppl.exporter.routes.exporters_for", lambda _: ["optimum"])
    with pytest.raises(ModelError, match="not accepted"):
        Scorer(tmp_path)


def test_a_missing_tensor_is_not_filled_with_random_numbers(tmp_path):
    saved(tmp_path, "opt", MODELS["opt"])
    config = json.loads((tmp_path / "config.json").read_bytes())
    written(tmp_path / "config.json", json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(ModelError, match=r"has no tensor .*layers\.2"):
        Scorer(tmp_path)


def test_the_listed_model_types_are_those_of_transformers_4():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    assert CAUSAL_TYPES["optimum"] == set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
