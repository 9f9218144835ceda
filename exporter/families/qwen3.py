"""Qwen3: a norm on each head's query and key."""

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture
from .qwen2 import read_qwen_windows


def read_spec(config: Config) -> ModelSpec:
    """Reads a Qwen3Config."""
    arch = read_architecture(
        config, vocabulary=151936, context=32768, kv_heads=32, head_size=128, mlp_width=22016
    )
    windows = read_qwen_windows(config, arch.depth)
    bias = config.get("attention_bias", False)
    return LlamaLike(arch, windows, attention_bias=bias, qk_norm_widths=(arch.head_size,) * 2).spec(config)
