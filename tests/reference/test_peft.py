"""Adapters as peft saves them, against peft's own forward pass. Run with `pytest -m reference`."""

import dataclasses
import shutil

import numpy as np
import pytest

from configs import CONFIGS
from fastppl import Scorer
from fastppl.exporter import ModelError, load_bundle
from helpers import make_checkpoint, reference_ids, token_log_probs

pytestmark = pytest.mark.reference

LINEARS = {"target_modules": "all-linear"}
PATTERNS = {"rank_pattern": {"q_proj": 2, r"1\.mlp.*": 6}, "alpha_pattern": {"^model.layers.0.*v_proj": 40}}
CASES = {
    "rsLoRA with patterns": ("llama", LINEARS | PATTERNS | {"use_rslora": True}),
    "DoRA with biases": ("llama-biases", LINEARS | {"use_dora": True, "bias": "all"}),
    "GPT-2's DoRA and head": ("gpt2", {"target_modules": ["c_attn", "c_proj", "lm_head"], "use_dora": True}),
    "GPT-2's positions": ("gpt2", {"target_modules": ["wpe", "c_fc"]}),
    "one of two tied embeddings": ("llama", {"target_modules": ["embed_tokens"]}),
    "tied embeddings, kept tied": (
        "llama",
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "DoRA on scaled embeddings": (
        "gemma3",
        {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True},
    ),
    "a copy of one tied embedding": ("llama", LINEARS | {"modules_to_save": ["embed_tokens", "norm"]}),
    "a copy that is kept tied": (
        "llama",
        LINEARS | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "NeoX's renamed head": ("neox", {"target_modules": ["lm_head"], "modules_to_save": ["mlp"]}),
    "some layers": ("qwen3", {"target_modules": ["k_proj"], "layers_to_transform": [1]}),
    **{f"every linear of {name}": (name, LINEARS) for name in CONFIGS if "-" not in name},
}


def trained(model, folder, **settings):
    """Saves an adapter with random weights on `model`, and returns peft's model."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **settings)).eval()
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted


def loaded(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def assert_as_peft(folder, adapted, ids):
    from reference.oracle import log_probs

    theirs = log_probs(adapted, ids)
    np.testing.assert_allclose(token_log_probs(Scorer(folder), ids), theirs, atol=1e-4)
    with adapted.disable_adapter():
        assert not np.allclose(log_probs(adapted, ids), theirs, atol=0.01)


@pytest.mark.parametrize("case", CASES)
def test_an_adapter_scores_as_in_peft(case, tmp_path):
    name, settings = CASES[case]
    adapted = trained(loaded(make_checkpoint(tmp_path / "base", name)), tmp_path / "adapter", **settings)
    assert_as_peft(tmp_path / "adapter", adapted, reference_ids())


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("settings", [{"modules_to_save": ["embed_tokens", "lm_head"]}, {}])
def test_an_adapter_that_added_tokens_brings_its_vocabulary(name, settings, tmp_path):
    model = loaded(make_checkpoint(tmp_path / "base", name))
    model.resize_token_embeddings(1103, mean_resizing=False)
    adapted = trained(model, tmp_path / "adapter", **LINEARS, **settings)
    assert_as_peft(tmp_path / "adapter", adapted, [5, 1102, 7, 1100, 1101, 9])


def test_an_adapter_on_a_trained_model_scores_as_in_peft(tmp_path):
    adapted = trained(loaded("distilbert/distilgpt2"), tmp_path, target_modules=["c_attn"])
    assert_as_peft(tmp_path, adapted, [50256, 464, 7850, 8278, 706, 262, 6388, 13])


@pytest.mark.parametrize("name", ["gpt2", "neox", "gemma3"])
def test_an_adapter_that_was_merged_into_its_own_folder_is_not_applied_twice(name, tmp_path):
    import torch

    adapted = trained(loaded(make_checkpoint(tmp_path / "base", name)), tmp_path, use_dora=True, **LINEARS)
    shutil.copytree(tmp_path / "base", tmp_path, dirs_exist_ok=True)
    assert_as_peft(tmp_path, adapted, reference_ids())
    adapted.merge_and_unload().to(torch.bfloat16).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="already merged in"):
        load_bundle(tmp_path)


def test_another_kind_of_adapter_is_refused_by_name(tmp_path):
    from peft import PrefixTuningConfig, get_peft_model

    config = PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(loaded(make_checkpoint(tmp_path / "base", "llama")), config).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="PREFIX_TUNING"):
        load_bundle(tmp_path)


def test_every_setting_of_lora_is_implemented_refused_or_without_effect():
    from peft import LoraConfig

    from fastppl.exporter.checkpoint.adapter import _VARIANT

    read = """alpha_pattern base_model_name_or_path init_lora_weights lora_alpha modules_to_save peft_type r
        rank_pattern revision task_type"""
    # The saved tensors show what these have chosen, or they concern only training.
    without_effect = """auto_mapping bias ensure_weight_tying exclude_modules fan_in_fan_out inference_mode
        layers_pattern layers_to_transform lora_dropout megatron_core peft_version qalora_group_size
        target_modules"""
    names = {field.name for field in dataclasses.fields(LoraConfig) if not _VARIANT.fullmatch(field.name)}
    assert names <= {*read.split(), *without_effect.split()}
