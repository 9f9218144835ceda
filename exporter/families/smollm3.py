"""SmolLM3: Llama with no positions in some layers."""

from ..checkpoint.config import Config
from ..decoder import Layer
from .common import Plan
from .llama_like import Tensors, architecture, assemble, windows
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    shape = architecture(config, vocabulary=128256, context=32768, width=2048, depth=36, heads=16, kv_heads=4)
    rotary = read_rotary(config, shape, config.get("rope_theta", 2e6))
    period = config.size("no_rope_layer_interval", 4)
    turns = [(index + 1) % period > 0 for index in range(shape.depth)]
    if "no_rope_layers" in config:  # Despite its name, a 1 marks a layer that has them.
        turns = config.each("no_rope_layers", shape.depth, int)
    window = config.size("sliding_window", 0) if "sliding_window" in config else None
    slides = config.get("use_sliding_window", False)
    reach = windows(config, window, (slides and not each for each in turns))
    bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)
    config.ignore("max_window_layers", "pretraining_tp")

    def layer(tensors: Tensors, index: int) -> Layer:
        own = rotary if turns[index] else None
        return tensors.layer(own, reach[index], qkv_bias=bias, out_bias=bias, mlp_bias=mlp_bias)

    return assemble(config, shape, layer, tied=True)
