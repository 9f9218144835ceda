"""Gemma 1: scaled embeddings, and norms whose weights are stored less one."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import Layer, Norm
from .common import ACTIVATIONS, Plan
from .llama_like import Tensors, architecture, assemble
from .rotary import read_rotary


class GemmaTensors(Tensors):
    def norm(self, name: str, width: int | None = None) -> Norm:
        return Norm(super().norm(name, width).gain + 1)


def plan(config: Config) -> Plan:
    # The first releases say gelu, and were trained with its tanh form.
    activations = ACTIVATIONS | {"gelu": ACTIVATIONS["gelu_pytorch_tanh"]}
    shape = architecture(
        config,
        vocabulary=256000,
        context=8192,
        width=3072,
        depth=28,
        heads=16,
        kv_heads=16,
        head_size=256,
        mlp_width=24576,
        activation=config.choice("hidden_act", "gelu", activations),
    )
    if config.choice("hidden_activation", config.get("hidden_act", "gelu"), activations) != shape.activation:
        raise config.refusal("hidden_activation", "hidden_act names another")
    shape = replace(shape, embedding_gain=shape.width**0.5)
    rotary = read_rotary(config, shape, config.get("rope_theta", 1e4))
    bias = config.get("attention_bias", False)
    config.require("use_bidirectional_attention", False)

    def layer(tensors: Tensors, index: int) -> Layer:
        return tensors.layer(rotary, qkv_bias=bias, out_bias=bias)

    return assemble(config, shape, layer, tied=True, kind=GemmaTensors)
