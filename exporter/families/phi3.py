"""Phi-3 and Phi-4: fused projections, and LongRoPE, which gives a long window other rotary frequencies."""

from dataclasses import replace

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture
from .rotary import SCALINGS, longrope, read_rotary, rotary_section

_SCALINGS = {"default": SCALINGS["default"], "longrope": longrope, "su": longrope, "yarn": longrope}


def read_spec(config: Config) -> ModelSpec:
    """Reads a Phi3Config."""
    arch = read_architecture(config, vocabulary=32064, context=4096, width=3072, mlp_width=8192, epsilon=1e-5)
    extended = replace(arch, long_from=config.positive("original_max_position_embeddings", 4096))
    share = config.get("partial_rotary_factor", 1.0)
    rope = rotary_section(config, whole_heads=False)
    rotary = read_rotary(rope, extended, config.get("rope_theta", 1e4), share, _SCALINGS)
    return LlamaLike(
        extended if rotary.long_frequencies else arch,
        windows=[config.optional("sliding_window", 0)] * arch.depth,
        rotaries=[rotary] * arch.depth,
        fused_qkv="self_attn.qkv_proj",
        fused_gate_up="mlp.gate_up_proj",
    ).spec(config)
