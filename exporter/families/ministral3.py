"""Ministral 3: Mistral with queries that grow with their position. It is published with a vision model."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import QueryGrowth
from . import mistral
from .common import ModelSpec, text_section, within_multimodal
from .llama_like import LlamaLike, read_architecture
from .rotary import read_rotary, rotary_section

_DEFAULT_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16.0,
    "original_max_position_embeddings": 16384,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}


def read_spec(config: Config) -> ModelSpec:
    """Reads a Ministral3Config. Some tools give its model_type to the multimodal checkpoint too."""
    if "text_config" in config:
        return read_multimodal_spec(config)
    arch = read_architecture(
        config,
        vocabulary=131072,
        context=262144,
        depth=34,
        kv_heads=8,
        head_size=128,
        mlp_width=14336,
        epsilon=1e-5,
    )
    rope = rotary_section(config, default=_DEFAULT_ROPE)
    rotary = read_rotary(rope, arch, config.get("rope_theta", 1e4))
    period = rope.positive("original_max_position_embeddings", arch.context)
    arch = replace(arch, query_growth=QueryGrowth(rope.get("llama_4_scaling_beta", 0.0), period))
    window = config.optional("sliding_window", 0)
    return LlamaLike(arch, [window] * arch.depth, [rotary] * arch.depth).spec(config)


def read_multimodal_spec(config: Config) -> ModelSpec:
    """Reads a Mistral3Config. Its text model is Ministral 3 or, as in Mistral Small 3.1, Mistral."""
    text = text_section(config, tied=True)
    read_text_spec = text.choice(
        "model_type", "mistral", {"ministral3": read_spec, "mistral": mistral.read_spec}
    )
    text.require("layer_types", None)  # transformers would not apply them here.
    return within_multimodal(read_text_spec(text), "vision_tower", "multi_modal_projector")
