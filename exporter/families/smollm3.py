"""SmolLM3: Llama with no positions in some layers."""

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture, read_windows
from .rotary import read_rotary, rotary_section


def read_spec(config: Config) -> ModelSpec:
    """Reads a SmolLM3Config."""
    arch = read_architecture(
        config, vocabulary=128256, context=32768, width=2048, depth=36, heads=16, kv_heads=4
    )
    rotary = read_rotary(rotary_section(config), arch, config.get("rope_theta", 2e6))
    period = config.positive("no_rope_layer_interval", 4)
    uses_rope = [(index + 1) % period > 0 for index in range(arch.depth)]
    if "no_rope_layers" in config:  # Despite its name, a 1 marks a layer that has rotary positions.
        uses_rope = config.list_of("no_rope_layers", arch.depth, int)
    rotaries = [rotary if rope else None for rope in uses_rope]
    sliding = [config.get("use_sliding_window", False) and not rope for rope in uses_rope]
    windows = read_windows(config, config.optional("sliding_window", 0), sliding)
    bias = config.get("attention_bias", False)
    mlp_bias = config.get("mlp_bias", False)
    return LlamaLike(arch, windows, rotaries, attention_bias=bias, mlp_bias=mlp_bias).spec(config, tied=True)
