"""GPT-NeoX and Pythia."""

import numpy as np

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Architecture, Decoder, Layer
from .common import ACTIVATIONS, ModelSpec, head_size
from .rotary import read_rotary, rotary_section


def read_spec(config: Config) -> ModelSpec:
    """Reads a GPTNeoXConfig."""
    width = config.positive("hidden_size", 6144)
    heads = config.positive("num_attention_heads", 64)
    base = config.get("rotary_emb_base", 10000.0)
    share = config.get("rotary_pct", 0.25)
    arch = Architecture(
        vocabulary=config.positive("vocab_size", 50432),
        context=config.positive("max_position_embeddings", 2048),
        width=width,
        depth=config.positive("num_hidden_layers", 44),
        heads=heads,
        kv_heads=heads,
        head_size=head_size(config, width, heads, "num_attention_heads"),
        mlp_width=config.positive("intermediate_size", 24576),
        activation=config.choice("hidden_act", "gelu", ACTIVATIONS),
        norm="layer",
        norm_epsilon=config.get("layer_norm_eps", 1e-5),
        parallel_residual=config.get("use_parallel_residual", True),
    )
    config.require("head_dim", arch.head_size)
    rotary = read_rotary(rotary_section(config, whole_heads=False), arch, base, share)
    tied = config.get("tie_word_embeddings", False)
    bias = config.get("attention_bias", True)

    def load(weights: Weights) -> Decoder:
        rows = np.arange(3 * width).reshape(heads, 3, -1)  # Each head's q, k and v lie side by side.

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
                up=weights.linear(f"{name}.mlp.dense_h_to_4h", arch.mlp_width, width, bias=True),
                down=weights.linear(f"{name}.mlp.dense_4h_to_h", width, arch.mlp_width, bias=True),
                rotary=rotary,
            )

        source, output = weights.embeddings("embed_in.weight", "embed_out.weight", arch, tied)
        return Decoder(arch, source, layer, weights.norm("final_layer_norm", width, bias=True), output)

    return ModelSpec(arch, load, prefix=r"gpt_neox\.")
