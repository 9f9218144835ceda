"""Gemma 3's text model: norms on queries and keys, and local layers with rotary positions of their own."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import Layer
from .common import Plan
from .gemma import GemmaTensors
from .gemma2 import later_gemma, sandwich
from .llama_like import Tensors, assemble, windows
from .rotary import from_section


def plan(config: Config) -> Plan:
    shape = later_gemma(config, vocabulary=262208, context=131072)
    if "final_logit_softcapping" in config:
        shape = replace(shape, logit_cap=config.size("final_logit_softcapping", 0.0))
    config.require("attn_logit_softcapping", None)  # transformers would not apply it.
    bias, period = config.get("attention_bias", False), config.size("sliding_window_pattern", 6)
    sliding = ((index + 1) % period > 0 for index in range(shape.depth))
    reach = windows(config, config.size("sliding_window", 4096), sliding)

    by_type = config.section("rope_parameters")
    local = from_section(by_type.section("sliding_attention"), shape, config.get("rope_local_base_freq", 1e4))
    scaled = (
        by_type.section("full_attention") if "full_attention" in by_type else config.section("rope_scaling")
    )
    distant = from_section(scaled, shape, config.get("rope_theta", 1e6))
    by_type.finish()

    def layer(tensors: Tensors, index: int) -> Layer:
        return replace(
            sandwich(tensors, local if reach[index] else distant, reach[index], bias),
            query_norm=tensors.norm("self_attn.q_norm", shape.head_size),
            key_norm=tensors.norm("self_attn.k_norm", shape.head_size),
        )

    return assemble(config, shape, layer, tied=True, kind=GemmaTensors)


def plan_beside_vision(config: Config) -> Plan:
    """From 4B up, the text model is saved together with one for images."""
    text = config.section("text_config")
    text.require("final_logit_softcapping", None)
    config.require("tie_word_embeddings", text.get("tie_word_embeddings", True))
    config.ignore(
        "vision_config", "mm_tokens_per_image", *(f"{x}_token_index" for x in ("boi", "eoi", "image"))
    )
    result = plan(text)
    text.finish()
    prefix = r"(model\.)?(language_model\.(model\.)?)?"
    return replace(result, prefix=prefix, unused=r"(vision_tower|multi_modal_projector)\..*")
