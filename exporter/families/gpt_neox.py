"""GPT-NeoX and Pythia."""

import numpy as np

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Architecture, Decoder, Layer
from .common import ACTIVATIONS, Plan, head_size
from .rotary import read_rotary


def plan(config: Config) -> Plan:
    width, heads = config.size("hidden_size", 6144), config.size("num_attention_heads", 64)
    size = head_size(config, width, heads, "num_attention_heads")
    inner = config.size("intermediate_size", 24576)
    base, share = config.get("rotary_emb_base", 10000.0), config.get("rotary_pct", 0.25)
    # transformers 4 writes both settings under a second name too.
    config.require("rope_theta", base)
    config.require("partial_rotary_factor", share)
    shape = Architecture(
        vocabulary=config.size("vocab_size", 50432),
        context=config.size("max_position_embeddings", 2048),
        width=width,
        depth=config.size("num_hidden_layers", 44),
        heads=heads,
        kv_heads=heads,
        head_size=size,
        mlp_width=inner,
        activation=config.choice("hidden_act", "gelu", ACTIVATIONS),
        norm="layer",
        norm_epsilon=config.get("layer_norm_eps", 1e-5),
        parallel_residual=config.get("use_parallel_residual", True),
    )
    rotary = read_rotary(config, shape, base, share)
    tied, bias = config.get("tie_word_embeddings", False), config.get("attention_bias", True)

    def load(weights: Weights) -> Decoder:
        rows = np.arange(3 * width).reshape(heads, 3, size)  # Each head's q, k and v lie side by side.

        def layer(index: int) -> Layer:
            name = f"layers.{index}"
            qkv = weights.linear(f"{name}.attention.query_key_value", 3 * width, width, bias=bias)
            return Layer(
                attention_norm=weights.norm(f"{name}.input_layernorm", width, bias=True),
                query=qkv.rows(rows[:, 0].ravel()),
                key=qkv.rows(rows[:, 1].ravel()),
                value=qkv.rows(rows[:, 2].ravel()),
                attention_out=weights.linear(f"{name}.attention.dense", width, width, bias=bias),
                mlp_norm=weights.norm(f"{name}.post_attention_layernorm", width, bias=True),
                up=weights.linear(f"{name}.mlp.dense_h_to_4h", inner, width, bias=True),
                down=weights.linear(f"{name}.mlp.dense_4h_to_h", width, inner, bias=True),
                rotary=rotary,
            )

        table = (shape.vocabulary, width)
        source, output = weights.embeddings("embed_in.weight", "embed_out.weight", table, tied)
        return Decoder(shape, source, layer, weights.norm("final_layer_norm", width, bias=True), output)

    return Plan(shape, r"gpt_neox\.", load)
