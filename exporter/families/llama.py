"""Llama 2 and 3, and the many models of their shape, such as SmolLM2."""

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture


def read_spec(config: Config) -> ModelSpec:
    """Reads a LlamaConfig."""
    arch = read_architecture(config, vocabulary=32000, context=2048)
    bias = config.get("attention_bias", False)
    return LlamaLike(arch, attention_bias=bias, mlp_bias=config.get("mlp_bias", False)).spec(config)
