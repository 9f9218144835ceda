"""Gemma 1: scaled embeddings, and norms whose weights are stored less one."""

from dataclasses import replace

from ..checkpoint.config import Config
from .common import ACTIVATIONS, ModelSpec
from .llama_like import LlamaLike, read_architecture

# The first releases say gelu, and were trained with its tanh form.
_ACTIVATIONS = ACTIVATIONS | {"gelu": ACTIVATIONS["gelu_pytorch_tanh"]}


def read_spec(config: Config) -> ModelSpec:
    """Reads a GemmaConfig."""
    arch = read_architecture(
        config,
        vocabulary=256000,
        context=8192,
        width=3072,
        depth=28,
        heads=16,
        kv_heads=16,
        head_size=256,
        mlp_width=24576,
        activation=config.choice("hidden_act", "gelu", _ACTIVATIONS),
    )
    config.require("use_bidirectional_attention", False)
    arch = replace(arch, embedding_gain=arch.width**0.5)
    bias = config.get("attention_bias", False)
    return LlamaLike(arch, attention_bias=bias, norms_less_one=True).spec(config, tied=True)
