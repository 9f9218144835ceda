"""Mistral: Llama with a sliding window."""

from ..checkpoint.config import Config
from .common import Plan
from .llama_like import architecture, assemble, windows
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = architecture(config, vocabulary=32000, context=131072, kv_heads=8, mlp_width=14336)
    rotary = read_rotary(config, shape, config.get("rope_theta", 1e4))
    reach = windows(config, config.unless_null("sliding_window", 4096), [True] * shape.depth)
    config.require("attention_bias", False)
    config.require("mlp_bias", False)
    return assemble(config, shape, lambda tensors, at: tensors.layer(rotary, reach[at]))
