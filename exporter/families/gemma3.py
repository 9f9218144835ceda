"""Gemma 3's text model: norms on queries and keys, and local layers with rotary positions of their own."""

from dataclasses import replace

from ..checkpoint.config import Config
from .common import ModelSpec, within_multimodal
from .gemma2 import read_later_gemma
from .llama_like import read_windows
from .rotary import read_rotary, rotary_by_layer_type


def read_spec(config: Config) -> ModelSpec:
    """Reads a Gemma3TextConfig."""
    model = read_later_gemma(config, vocabulary=262208, context=131072, logit_cap=0.0)
    arch = model.arch
    config.require("attn_logit_softcapping", None)  # transformers would not apply it.
    period = config.positive("sliding_window_pattern", 6)
    sliding = [(index + 1) % period > 0 for index in range(arch.depth)]
    windows = read_windows(config, config.positive("sliding_window", 4096), sliding)

    rope = rotary_by_layer_type(config, 1e6)
    section = rope.section("sliding_attention")
    local_rotary = read_rotary(section, arch, config.get("rope_local_base_freq", 1e4))
    section = rope.section("full_attention") if "full_attention" in rope else config.section("rope_scaling")
    global_rotary = read_rotary(section, arch, config.get("rope_theta", 1e6))
    if "full_attention" in rope:
        config.require("rope_scaling", None)
    rotaries = [local_rotary if window else global_rotary for window in windows]

    model = replace(model, windows=windows, rotaries=rotaries, qk_norm_widths=(arch.head_size,) * 2)
    return model.spec(config, tied=True)


def read_multimodal_spec(config: Config) -> ModelSpec:
    """Reads a Gemma3Config. From 4B up, the text model is saved together with one for images."""
    text = config.section("text_config")
    text.require("final_logit_softcapping", None)
    config.require("tie_word_embeddings", text.get("tie_word_embeddings", True))
    return within_multimodal(read_spec(text), "vision_tower", "multi_modal_projector")
