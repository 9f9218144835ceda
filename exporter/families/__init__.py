"""The families that are exported without PyTorch.

A family's reader must look at every key that its class in transformers acts on, since any other is ignored.
tests/reference/test_config_keys.py holds the readers to that.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..checkpoint.config import Config
from . import (
    gemma,
    gemma2,
    gemma3,
    gpt2,
    gpt_neox,
    llama,
    ministral3,
    mistral,
    olmo2,
    olmo3,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    smollm3,
)
from .common import ModelSpec


class Family(NamedTuple):
    """The class in transformers whose forward pass the graph repeats, and the reader of its config."""

    model_class: str
    read_spec: Callable[[Config], ModelSpec]


FAMILIES = {
    "gemma": Family("GemmaForCausalLM", gemma.read_spec),
    "gemma2": Family("Gemma2ForCausalLM", gemma2.read_spec),
    "gemma3": Family("Gemma3ForConditionalGeneration", gemma3.read_multimodal_spec),
    "gemma3_text": Family("Gemma3ForCausalLM", gemma3.read_spec),
    "gpt2": Family("GPT2LMHeadModel", gpt2.read_spec),
    "gpt_neox": Family("GPTNeoXForCausalLM", gpt_neox.read_spec),
    "llama": Family("LlamaForCausalLM", llama.read_spec),
    "ministral3": Family("Ministral3ForCausalLM", ministral3.read_spec),
    "mistral": Family("MistralForCausalLM", mistral.read_spec),
    "mistral3": Family("Mistral3ForConditionalGeneration", ministral3.read_multimodal_spec),
    "olmo2": Family("Olmo2ForCausalLM", olmo2.read_spec),
    "olmo3": Family("Olmo3ForCausalLM", olmo3.read_spec),
    "phi3": Family("Phi3ForCausalLM", phi3.read_spec),
    "qwen2": Family("Qwen2ForCausalLM", qwen2.read_spec),
    "qwen3": Family("Qwen3ForCausalLM", qwen3.read_spec),
    "qwen3_5": Family("Qwen3_5ForConditionalGeneration", qwen3_5.read_multimodal_spec),
    "qwen3_5_text": Family("Qwen3_5ForCausalLM", qwen3_5.read_spec),
    "smollm3": Family("SmolLM3ForCausalLM", smollm3.read_spec),
}


def read_spec(values: Mapping[str, Any]) -> ModelSpec:
    """Reads a native family's config.json. Raises ModelError for a setting that is not implemented."""
    config = Config(values)
    # Every class of transformers acts on these keys, also in the text model of a multimodal checkpoint.
    for section in (config, config.section("text_config")):
        section.require("is_causal", True)
        section.require("per_layer_config", {})
    config.require("configuration_files", None)
    config.require("transformers_weights", None)
    spec = FAMILIES[values["model_type"]].read_spec(config)
    config.refuse_unimplemented()
    return spec
