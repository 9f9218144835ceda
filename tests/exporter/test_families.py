"""What is particular to some families. test_graph.py holds them all to transformers' values."""

import json

import numpy as np
import pytest

from configs import CONFIGS
from fastppl import Scorer
from fastppl.exporter import ModelError, families
from helpers import VALUES, make_checkpoint, random_texts, reference_ids, token_log_probs

PHI = {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "qwen2", "use_mrope": False, "use_sliding_window": False, "rope_scaling": None},
        {"model_type": "gemma", "hidden_act": "gelu", "hidden_activation": "gelu_pytorch_tanh"},
        {"model_type": "gemma2", "cache_implementation": "hybrid", "sliding_window_size": 4096},
        {"model_type": "gemma3_text", "_sliding_window_pattern": 6, "final_logit_softcapping": None},
        {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}, "vision_config": {}},
        {"model_type": "phi3", "full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False, **PHI},
        {"model_type": "smollm3", "max_window_layers": 28, "pretraining_tp": 2, "sliding_window": None},
        {"model_type": "llama", "model_name": "x", "unsloth_optimized": True, "custom_pipelines": {}},
        {"model_type": "mistral", "keys_to_ignore_at_inference": [], "num_steps": 8, "type_vocab_size": 16},
        {"model_type": "gemma3", "hidden_size": 2560, "pretraining_tp": 1},
        {
            "model_type": "qwen3_5_text",
            "attn_output_gate": True,
            "mlp_only_layers": [],
            "mtp_num_hidden_layers": 1,
        },
    ],
)
def test_leftover_keys_of_published_configs_change_nothing(config):
    bare = {"model_type": config["model_type"]}
    assert families.read_spec(config).arch == families.read_spec(bare).arch


def test_a_copy_of_transformers_own_class_is_neither_run_nor_a_reason_to_refuse(tmp_path):
    (make_checkpoint(tmp_path, "phi3", config=PHI) / "modeling_phi3.py").write_text("raise SystemExit")
    assert Scorer(tmp_path).score(["text"])["status"].to_pylist() == ["ok"]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_longer_neighbour_does_not_give_a_window_the_long_rotary_frequencies(precision, tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, "phi3-longrope"), precision=precision)
    texts = [("some words " * 9)[:length] for length in (64, 65, 66, 67)]
    alone = [scorer.score([text])["nll"][0].as_py() for text in texts]
    assert scorer.score(texts)["nll"].to_pylist() == pytest.approx(alone, rel=1e-6)


QWEN = (
    "model.language_model.",
    "lm_head.",
    ["model.visual.pos_embed.weight", "mtp.layers.0.mlp.up_proj.weight"],
)
MISTRAL = "language_model.model.", "language_model.lm_head.", ["vision_tower.ln_pre.weight"]


@pytest.mark.parametrize(
    ("name", "model_type", "model_class", "names"),
    [
        ("qwen3_5", "qwen3_5", "Qwen3_5ForConditionalGeneration", QWEN),
        ("ministral3", "mistral3", "Mistral3ForConditionalGeneration", MISTRAL),
        ("mistral-whole", "mistral3", "Mistral3ForConditionalGeneration", MISTRAL),
    ],
)
def test_the_text_model_of_a_multimodal_checkpoint_is_scored(name, model_type, model_class, names, tmp_path):
    body, head, others = names

    def as_published(tensors):
        for key in list(tensors):
            tensors[key.replace("model.", body).replace("lm_head.", head)] = tensors.pop(key)
        tensors |= dict.fromkeys(others, np.ones(3, np.float32))

    path = make_checkpoint(tmp_path, name, edit=as_published) / "config.json"
    config = {"model_type": model_type, "architectures": [model_class], "tie_word_embeddings": False}
    path.write_text(json.dumps(config | {"text_config": json.loads(path.read_bytes())}))
    scorer = Scorer(tmp_path)
    np.testing.assert_allclose(token_log_probs(scorer, reference_ids()), VALUES[name]["unstarted"], atol=1e-4)


def test_olmo_3_has_the_same_rotary_positions_in_both_spellings(tmp_path):
    full = CONFIGS["olmo3"]["rope_scaling"] | {"rope_theta": 5e5}
    rope = {"full_attention": full, "sliding_attention": {"rope_type": "default", "rope_theta": 5e5}}
    make_checkpoint(
        tmp_path, "olmo3", config={"rope_theta": None, "rope_scaling": None, "rope_parameters": rope}
    )
    log_probs = token_log_probs(Scorer(tmp_path), reference_ids())
    np.testing.assert_allclose(log_probs, VALUES["olmo3"]["unstarted"], atol=1e-4)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"model_type": "olmo3", "rope_parameters": {"rope_type": "yarn", "factor": 8}}, "rope_parameters"),
        ({"model_type": "olmo3", "rope_scaling": {"type": "linear", "factor": 8}}, "rope_scaling"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, "text_config.model_type"),
        ({"model_type": "qwen3_5", "text_config": {"hidden_act": "gelu"}}, "text_config.hidden_act"),
        ({"model_type": "qwen3_5_text", "linear_num_key_heads": 5}, "linear_num_key_heads"),
    ],
)
def test_a_setting_that_would_be_scored_wrongly_is_refused_by_name(config, key):
    with pytest.raises(ModelError, match=f"config.json sets {key} = "):
        families.read_spec(config)


def test_each_of_many_short_windows_has_its_own_state_in_linear_attention(tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, "qwen3_5"), threads=1)
    texts = [text * 2 for text in random_texts(20, 3)]
    alone = [scorer.score([text])["nll"][0].as_py() for text in texts]
    assert scorer.score(texts)["nll"].to_pylist() == pytest.approx(alone, rel=1e-6)
