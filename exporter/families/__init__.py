"""Picks the family for a config, and refuses models that do not predict the next token."""

from collections.abc import Callable, Mapping
from typing import Any

from ..config import Config
from ..errors import ModelError
from . import gpt2, gpt_neox, llama
from .common import Plan

FAMILIES: dict[str, Callable[[Config], Plan]] = {
    "gpt2": gpt2.plan,
    "gpt_neox": gpt_neox.plan,
    "llama": llama.plan,
}


def plan(name: str, values: Mapping[str, Any]) -> Plan:
    config = Config(values)
    kind = config.get("model_type", "")
    classes = [str(each) for each in config.get("architectures", list[object]())]
    label = f"{name} ({', '.join(classes or [kind])})"
    if config.get("is_encoder_decoder", False):
        raise ModelError(f"{label} is an encoder-decoder model; fastppl scores causal language models.")
    if any(each.endswith("ForMaskedLM") for each in classes):
        raise ModelError(f"{label} is a masked language model; fastppl scores causal language models.")
    if kind not in FAMILIES:
        raise ModelError(f"{label} has the model_type {kind!r}; fastppl exports {', '.join(FAMILIES)}.")
    if classes and not any(each.endswith(("ForCausalLM", "LMHeadModel")) for each in classes):
        raise ModelError(f"{label} was not saved as a causal language model.")
    if "auto_map" in values:
        raise config.refusal("auto_map", "fastppl never runs a model's own code")
    config.require("add_cross_attention", False)
    config.require("tie_encoder_decoder", False)
    config.require("is_causal", True)
    config.require("pruned_heads", {})
    result = FAMILIES[kind](config)
    config.finish()
    return result
