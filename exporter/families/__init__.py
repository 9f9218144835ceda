"""The families that are exported without PyTorch."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..checkpoint.config import Config
from . import gemma, gemma2, gemma3, gpt2, gpt_neox, llama, mistral, olmo2, phi3, qwen2, qwen3, smollm3
from .common import Plan


class Family(NamedTuple):
    model_class: str  # in transformers, whose forward pass the graph repeats
    plan: Callable[[Config], Plan]


FAMILIES = {
    "gemma": Family("GemmaForCausalLM", gemma.plan),
    "gemma2": Family("Gemma2ForCausalLM", gemma2.plan),
    "gemma3": Family("Gemma3ForConditionalGeneration", gemma3.plan_beside_vision),
    "gemma3_text": Family("Gemma3ForCausalLM", gemma3.plan),
    "gpt2": Family("GPT2LMHeadModel", gpt2.plan),
    "gpt_neox": Family("GPTNeoXForCausalLM", gpt_neox.plan),
    "llama": Family("LlamaForCausalLM", llama.plan),
    "mistral": Family("MistralForCausalLM", mistral.plan),
    "olmo2": Family("Olmo2ForCausalLM", olmo2.plan),
    "phi3": Family("Phi3ForCausalLM", phi3.plan),
    "qwen2": Family("Qwen2ForCausalLM", qwen2.plan),
    "qwen3": Family("Qwen3ForCausalLM", qwen3.plan),
    "smollm3": Family("SmolLM3ForCausalLM", smollm3.plan),
}


def plan(values: Mapping[str, Any]) -> Plan:
    config = Config(values)
    config.ignore("auto_map")
    config.require("is_encoder_decoder", False)
    config.require("add_cross_attention", False)
    config.require("tie_encoder_decoder", False)
    config.require("is_causal", True)
    config.require("pruned_heads", {})
    result = FAMILIES[values["model_type"]].plan(config)
    config.finish()
    return result
