"""Llama with plain rotary positions, which SmolLM2 is too."""

from ..config import Config
from ..decoder import Architecture, Decoder, Layer
from ..weights import Weights
from .common import ACTIVATIONS, Plan, rotary


def plan(config: Config) -> Plan:
    width, heads = config.size("hidden_size", 4096), config.size("num_attention_heads", 32)
    kv_heads, size = config.size("num_key_value_heads", heads), config.size("head_dim", width // heads)
    inner = config.size("intermediate_size", 11008)
    if heads % kv_heads:
        raise config.refusal("num_key_value_heads", f"that does not divide the {heads} attention heads")
    shape = Architecture(
        vocabulary=config.size("vocab_size", 32000),
        context=config.size("max_position_embeddings", 2048),
        width=width,
        depth=config.size("num_hidden_layers", 32),
        heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        mlp_width=inner,
        activation=config.choice("hidden_act", "silu", ACTIVATIONS),
        norm="rms",
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        rotary=rotary(config, size, config.get("rope_theta", 10000.0)),
        gated=True,
    )
    tied = config.get("tie_word_embeddings", False)
    attention_bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)
    config.require("rope_interleaved", False)
    config.ignore("is_llama_config", "pretraining_tp")

    def load(weights: Weights) -> Decoder:
        def layer(index: int) -> Layer:
            attention, mlp = f"layers.{index}.self_attn", f"layers.{index}.mlp"
            return Layer(
                attention_norm=weights.norm(f"layers.{index}.input_layernorm", width, bias=False),
                query=weights.linear(f"{attention}.q_proj", heads * size, width, bias=attention_bias),
                key=weights.linear(f"{attention}.k_proj", kv_heads * size, width, bias=attention_bias),
                value=weights.linear(f"{attention}.v_proj", kv_heads * size, width, bias=attention_bias),
                attention_out=weights.linear(f"{attention}.o_proj", width, heads * size, bias=attention_bias),
                mlp_norm=weights.norm(f"layers.{index}.post_attention_layernorm", width, bias=False),
                gate=weights.linear(f"{mlp}.gate_proj", inner, width, bias=mlp_bias),
                up=weights.linear(f"{mlp}.up_proj", inner, width, bias=mlp_bias),
                down=weights.linear(f"{mlp}.down_proj", width, inner, bias=mlp_bias),
            )

        table = (shape.vocabulary, width)
        source, output = weights.embeddings("embed_tokens.weight", "lm_head.weight", table, tied)
        return Decoder(shape, source, layer, weights.norm("norm", width, bias=False), output)

    return Plan(shape, "model.", load)
