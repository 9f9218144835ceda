"""Qwen2 and 2.5: biases on q, k and v, and maybe a sliding window in the later layers."""

from ..checkpoint.config import Config
from ..decoder import Architecture
from .common import Plan
from .llama_like import architecture, assemble, windows
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = architecture(config, vocabulary=151936, context=32768, kv_heads=32, mlp_width=22016)
    rotary, reach = read_rotary(config, shape, config.get("rope_theta", 1e4)), later_windows(config, shape)
    config.require("use_mrope", False)
    return assemble(config, shape, lambda tensors, at: tensors.layer(rotary, reach[at], qkv_bias=True))


def later_windows(config: Config, shape: Architecture) -> list[int | None]:
    window, first = config.unless_null("sliding_window", 4096), config.get("max_window_layers", 28)
    window = window if config.get("use_sliding_window", False) else None
    return windows(config, window, (index >= first for index in range(shape.depth)))
