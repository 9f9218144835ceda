import json

import numpy as np
import pytest

from fastppl.exporter import ModelError, export, load_bundle
from helpers import make_checkpoint, written


@pytest.fixture(autouse=True)
def without_an_extra(monkeypatch):
    monkeypatch.setattr("fastppl.exporter.traced.exporters.find_spec", lambda _: None)


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("gpt2", {"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "BertForMaskedLM.*masked"),
        ("gpt2", {"model_type": "t5", "is_encoder_decoder": True}, "t5.*encoder-decoder"),
        ("gpt2", {"model_type": "opt"}, r"'opt'.*pip install 'fastppl\[transformers\]'"),
        ("gpt2", {"model_type": "open-llama"}, r"'open-llama'.*pip install 'fastppl\[optimum\]'"),
        ("gpt2", {"model_type": "mamba"}, "'mamba'.*no route"),
        ("gpt2", {"model_type": "unheard"}, "'unheard'.*no route"),
        ("gpt2", {"model_type": "own", "auto_map": {"AutoModel": "own.Own"}}, "--trust-remote-code"),
        (
            "gpt2",
            {"architectures": ["GPT2ForSequenceClassification"]},
            "SequenceClassification.*not saved as",
        ),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx = True"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"activation_function": "mish"}, "activation_function = 'mish'"),
        ("gpt2", {"n_head": 5}, "n_head = 5"),
        ("gpt2", {"n_layer": "2"}, "n_layer = '2'"),
        (
            "gpt2",
            {"auto_map": {"AutoModel": "model.Mine"}},
            "never runs a model's own code.*--trust-remote-code",
        ),
        (
            "llama",
            {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}},
            "rope_scaling.low_freq_factor = None, but it is needed",
        ),
        ("llama", {"rope_scaling": {"type": "longrope"}}, "rope_scaling.type = 'longrope'"),
        (
            "llama",
            {"rope_scaling": {"type": "linear", "factor": 2, "partial_rotary_factor": 0.5}},
            "rope_scaling.partial_rotary_factor",
        ),
        ("llama", {"rope_parameters": {"rope_type": "axial"}}, "rope_parameters.rope_type = 'axial'"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("qwen2", {"layer_types": ["full_attention", "chunked_attention"]}, "layer_types"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers"),
        ("llama", {"per_layer_config": {"0": {"hidden_act": "relu"}}}, "per_layer_config"),
        (
            "llama",
            {"is_causal": False, "hidden_act": "mish", "rope_scaling": {"type": "axial"}},
            "is_causal = False.*hidden_act = 'mish'.*rope_scaling.type = 'axial'",
        ),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, r"quantized weights \(gptq\).*ONNX"),
        ("llama", {"quantization": {"bits": 4}}, r"quantized weights \(MLX\).*unquantized"),
        ("gpt2", {"model_type": "opt", "quantization_config": {"quant_method": "awq"}}, r"\(awq\)"),
        ("llama-linear", {"partial_rotary_factor": 0.5}, "sets partial_rotary_factor"),
        ("gemma3", {"rope_parameters": {"type": "linear", "factor": 8}}, "rope_parameters"),
        ("olmo2", {"model_type": "olmo3", "rope_theta": 10000}, "rope_theta = 10000"),
        ("neox", {"head_dim": 8}, "head_dim = 8"),
        ("gpt2", {"n_layer": 3}, "no tensor h.2"),
        ("gpt2", {"vocab_size": 1000}, "wte.weight has the shape"),
        ("gpt2", {"tie_word_embeddings": False, "architectures": ["GPT2Model"]}, "no tensor lm_head"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, config, words, tmp_path):
    path = make_checkpoint(tmp_path / "model", name) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | config))
    with pytest.raises(ModelError, match=words):
        export(path.parent, tmp_path / "bundle")
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_missing_or_cut_file_is_named(file, cut, tmp_path):
    path = make_checkpoint(tmp_path / "model") / file
    path.write_bytes(path.read_bytes()[:-20]) if cut else path.unlink()
    with pytest.raises(ModelError, match=file):
        export(path.parent, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("old", "new"), [("model.safetensors", "pytorch_model.bin"), ("tokenizer.json", "vocab.json")]
)
def test_older_files_give_the_install_line(old, new, tmp_path):
    (make_checkpoint(tmp_path) / old).rename(tmp_path / new)
    with pytest.raises(ModelError, match=r"pip install 'fastppl\[transformers\]'"):
        export(tmp_path, tmp_path / "bundle")


def test_int8_is_refused_by_name_for_a_traced_graph(tmp_path):
    (make_checkpoint(tmp_path) / "config.json").write_text('{"model_type": "opt"}')
    with pytest.raises(ModelError, match=r"int8 is not available.*--precision fp32"):
        export(tmp_path, tmp_path / "bundle", precision="int8")


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"


@pytest.mark.parametrize("file", ["tokenizer.json", "model-00002-of-00002.safetensors"])
def test_a_git_lfs_pointer_is_named(file, tmp_path):
    (make_checkpoint(tmp_path / "model", shards=2) / file).write_text(LFS_POINTER)
    with pytest.raises(ModelError, match=f"{file} is a Git LFS pointer.*git lfs pull"):
        export(tmp_path / "model", tmp_path / "bundle")


def test_a_git_lfs_pointer_in_a_bundle_is_named(model, tmp_path):
    export(model, tmp_path).weights("fp32").write_text(LFS_POINTER)
    with pytest.raises(ModelError, match="Git LFS pointer"):
        load_bundle(tmp_path)


def test_the_wrong_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.exporter.routes.installed_exporter", lambda: "optimum")
    (make_checkpoint(tmp_path) / "config.json").write_text('{"model_type": "gemma4_text"}')
    with pytest.raises(ModelError, match=r"has the optimum extra.*new environment.*fastppl\[transformers\]"):
        load_bundle(tmp_path)


@pytest.mark.parametrize("name", ["", "model-Q4_K_M.gguf"])
def test_gguf_is_refused_as_quantized(name, tmp_path):
    (tmp_path / "model-Q4_K_M.gguf").write_bytes(b"GGUF")
    with pytest.raises(ModelError, match=r"quantized weights \(GGUF\).*can score the unquantized"):
        load_bundle(tmp_path / name)


def test_a_trainers_folder_lists_its_checkpoints_in_order(tmp_path):
    for name in ("checkpoint-1000/config.json", "checkpoint-500/adapter_config.json", "runs/events"):
        written(tmp_path / name, "{}")
    with pytest.raises(ModelError, match=r"holds checkpoint-500, checkpoint-1000\. Name one"):
        load_bundle(tmp_path)


def test_integer_weights_are_refused(tmp_path):
    with pytest.raises(ModelError, match=r"quantized weights.*is I8"):
        export(make_checkpoint(tmp_path / "model", dtype=np.int8), tmp_path / "bundle")
