"""OLMo 2: norms after each half and none before, and on the query and key of all heads together."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import Layer
from .common import Plan
from .llama_like import Tensors, architecture, assemble
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = architecture(config, vocabulary=50304, context=2048, epsilon=1e-5)
    rotary = read_rotary(config, shape, config.get("rope_theta", 1e4))
    bias = config.get("attention_bias", False)

    def layer(tensors: Tensors, index: int) -> Layer:
        return replace(
            tensors.layer(rotary, qkv_bias=bias, out_bias=bias, norms=None),
            query_norm=tensors.norm("self_attn.q_norm", shape.heads * shape.head_size),
            key_norm=tensors.norm("self_attn.k_norm", shape.kv_heads * shape.head_size),
            after_attention=tensors.norm("post_attention_layernorm"),
            after_mlp=tensors.norm("post_feedforward_layernorm"),
        )

    return assemble(config, shape, layer)
