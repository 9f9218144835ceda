"""Qwen3: a norm on each head's query and key."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import Layer
from .common import Plan
from .llama_like import Tensors, architecture, assemble
from .qwen2 import later_windows
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = architecture(
        config, vocabulary=151936, context=32768, kv_heads=32, head_size=128, mlp_width=22016
    )
    rotary, reach = read_rotary(config, shape, config.get("rope_theta", 1e4)), later_windows(config, shape)
    bias = config.get("attention_bias", False)

    def layer(tensors: Tensors, index: int) -> Layer:
        return replace(
            tensors.layer(rotary, reach[index], qkv_bias=bias, out_bias=bias),
            query_norm=tensors.norm("self_attn.q_norm", shape.head_size),
            key_norm=tensors.norm("self_attn.k_norm", shape.head_size),
        )

    return assemble(config, shape, layer)
