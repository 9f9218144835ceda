"""Llama 2 and 3, and the many models of their shape, such as SmolLM2."""

from ..checkpoint.config import Config
from ..decoder import Layer
from .common import Plan
from .llama_like import Tensors, architecture, assemble
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = architecture(config, vocabulary=32000, context=2048)
    rotary = read_rotary(config, shape, config.get("rope_theta", 1e4))
    bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)
    config.require("rope_interleaved", False)
    config.ignore("is_llama_config", "max_sequence_length", "pretraining_tp")

    def layer(tensors: Tensors, index: int) -> Layer:
        return tensors.layer(rotary, qkv_bias=bias, out_bias=bias, mlp_bias=mlp_bias)

    return assemble(config, shape, layer)
