"""GPT-2 and its distillations."""

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Architecture, Decoder, Layer
from .common import ACTIVATIONS, ModelSpec, head_size


def read_spec(config: Config) -> ModelSpec:
    """Reads a GPT2Config."""
    # Four sizes also have a name that all families share, and that name has precedence.
    width = config.positive("hidden_size", config.positive("n_embd", 768))
    heads = config.positive("num_attention_heads", config.positive("n_head", 12))
    arch = Architecture(
        vocabulary=config.positive("vocab_size", 50257),
        context=config.positive("max_position_embeddings", config.positive("n_positions", 1024)),
        width=width,
        depth=config.positive("num_hidden_layers", config.positive("n_layer", 12)),
        heads=heads,
        kv_heads=heads,
        head_size=head_size(config, width, heads, "n_head"),
        mlp_width=config.positive("n_inner", 4 * width),
        activation=config.choice("activation_function", "gelu_new", ACTIVATIONS),
        norm="layer",
        norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
    )
    tied = config.get("tie_word_embeddings", True)
    config.require("scale_attn_weights", True)
    config.require("scale_attn_by_inverse_layer_idx", False)
    config.require("add_cross_attention", False)

    def load(weights: Weights) -> Decoder:
        def layer(index: int) -> Layer:
            qkv = weights.conv1d(f"h.{index}.attn.c_attn", width, 3 * width)
            return Layer(
                attention_norm=weights.norm(f"h.{index}.ln_1", width, bias=True),
                query=qkv.rows(slice(0, width)),
                key=qkv.rows(slice(width, 2 * width)),
                value=qkv.rows(slice(2 * width, None)),
                attention_out=weights.conv1d(f"h.{index}.attn.c_proj", width, width),
                mlp_norm=weights.norm(f"h.{index}.ln_2", width, bias=True),
                up=weights.conv1d(f"h.{index}.mlp.c_fc", width, arch.mlp_width),
                down=weights.conv1d(f"h.{index}.mlp.c_proj", arch.mlp_width, width),
            )

        source, output = weights.embeddings("wte.weight", "lm_head.weight", arch, tied)
        positions = weights.floats("wpe.weight", arch.context, width)
        return Decoder(arch, source, layer, weights.norm("ln_f", width, bias=True), output, positions)

    return ModelSpec(arch, load, prefix=r"transformer\.")
