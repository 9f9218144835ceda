"""Gemma 2: norms on both sides of each half, soft caps, and local and global layers in turn."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import Architecture, Layer, Rotary
from .common import ACTIVATIONS, Plan
from .gemma import GemmaTensors
from .llama_like import Tensors, architecture, assemble, windows
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = replace(
        later_gemma(config, vocabulary=256000, context=8192),
        score_cap=config.unless_null("attn_logit_softcapping", 50.0),
        logit_cap=config.unless_null("final_logit_softcapping", 30.0),
    )
    rotary = read_rotary(config, shape, config.get("rope_theta", 1e4))
    bias = config.get("attention_bias", False)
    window = config.unless_null("sliding_window", 4096)
    config.require("sliding_window_size", window)
    reach = windows(config, window, (index % 2 == 0 for index in range(shape.depth)))

    def layer(tensors: Tensors, index: int) -> Layer:
        return sandwich(tensors, rotary, reach[index], bias)

    return assemble(config, shape, layer, tied=True, kind=GemmaTensors)


def later_gemma(config: Config, vocabulary: int, context: int) -> Architecture:
    shape = architecture(
        config,
        vocabulary=vocabulary,
        context=context,
        width=2304,
        depth=26,
        heads=8,
        kv_heads=4,
        head_size=256,
        mlp_width=9216,
        activation=config.choice("hidden_activation", "gelu_pytorch_tanh", ACTIVATIONS),
    )
    config.ignore("hidden_act")
    config.require("use_bidirectional_attention", False)
    scale = config.size("query_pre_attn_scalar", 256.0) ** -0.5
    return replace(shape, embedding_gain=shape.width**0.5, score_scale=scale)


def sandwich(tensors: Tensors, rotary: Rotary, window: int | None, bias: bool) -> Layer:
    before = "input_layernorm", "pre_feedforward_layernorm"
    return replace(
        tensors.layer(rotary, window, qkv_bias=bias, out_bias=bias, norms=before),
        after_attention=tensors.norm("post_attention_layernorm"),
        after_mlp=tensors.norm("post_feedforward_layernorm"),
    )
