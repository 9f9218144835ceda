"""The families that are exported without PyTorch."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..checkpoint.config import Config
from . import gemma, gemma2, gemma3, gpt2, gpt_neox, llama, mistral, olmo2, phi3, qwen2, qwen3, smollm3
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
    "mistral": Family("MistralForCausalLM", mistral.read_spec),
    "olmo2": Family("Olmo2ForCausalLM", olmo2.read_spec),
    "phi3": Family("Phi3ForCausalLM", phi3.read_spec),
    "qwen2": Family("Qwen2ForCausalLM", qwen2.read_spec),
    "qwen3": Family("Qwen3ForCausalLM", qwen3.read_spec),
    "smollm3": Family("SmolLM3ForCausalLM", smollm3.read_spec),
}


def read_spec(values: Mapping[str, Any]) -> ModelSpec:
    """Reads a native family's config.json. Raises ModelError for a setting that is not implemented."""
    config = Config(values)
    config.ignore("auto_map")
    for key in ("is_encoder_decoder", "add_cross_attention", "tie_encoder_decoder"):
        config.require(key, False)
    config.require("is_causal", True)
    config.require("pruned_heads", {})
    spec = FAMILIES[values["model_type"]].read_spec(config)
    config.refuse_unread()
    return spec
