"""What is particular to some families. test_graph.py holds them all to transformers' values."""

import pytest

from fastppl import Scorer
from fastppl.exporter import families
from helpers import make_checkpoint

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
