"""Qwen2 and 2.5: biases on q, k and v, and maybe a sliding window in the later layers."""

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture, read_windows


def read_spec(config: Config) -> ModelSpec:
    """Reads a Qwen2Config."""
    arch = read_architecture(config, vocabulary=151936, context=32768, kv_heads=32, mlp_width=22016)
    return LlamaLike(arch, read_qwen_windows(config, arch.depth), qkv_bias=True).spec(config)


def read_qwen_windows(config: Config, depth: int) -> list[int | None]:
    """Returns each layer's window. The layers from `max_window_layers` on may have one."""
    window = config.optional("sliding_window", 4096)
    first = config.get("max_window_layers", 28)
    window = window if config.get("use_sliding_window", False) else None
    return read_windows(config, window, [index >= first for index in range(depth)])
