"""Mistral: Llama with a sliding window."""

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture, read_windows


def read_spec(config: Config) -> ModelSpec:
    """Reads a MistralConfig."""
    arch = read_architecture(config, vocabulary=32000, context=131072, kv_heads=8, mlp_width=14336)
    windows = read_windows(config, config.optional("sliding_window", 4096), [True] * arch.depth)
    return LlamaLike(arch, windows).spec(config)
