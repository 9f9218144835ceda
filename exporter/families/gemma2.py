"""Gemma 2: norms on both sides of attention and the MLP, soft caps, and local and global layers in turn."""

from dataclasses import replace

from ..checkpoint.config import Config
from .common import ACTIVATIONS, ModelSpec
from .llama_like import LlamaLike, read_architecture, read_windows

_NORMS = {
    "attention_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "post_mlp_norm": "post_feedforward_layernorm",
}


def read_spec(config: Config) -> ModelSpec:
    """Reads a Gemma2Config."""
    model = read_later_gemma(config, vocabulary=256000, context=8192, logit_cap=30.0)
    arch = replace(model.arch, score_cap=config.optional("attn_logit_softcapping", 50.0))
    window = config.optional("sliding_window", 4096)
    windows = read_windows(config, window, [index % 2 == 0 for index in range(arch.depth)])
    return replace(model, arch=arch, windows=windows).spec(config, tied=True)


def read_later_gemma(config: Config, vocabulary: int, context: int, logit_cap: float) -> LlamaLike:
    """Reads what Gemma 2 and 3 have in common. The other arguments are the family's defaults."""
    arch = read_architecture(
        config,
        vocabulary=vocabulary,
        context=context,
        width=2304,
        depth=26,
        heads=8,
        kv_heads=4,
        head_size=256,
        mlp_width=9216,
        activation=config.choice("hidden_activation", "gelu_pytorch_tanh", ACTIVATIONS),
    )
    config.require("use_bidirectional_attention", False)
    scale = config.positive("query_pre_attn_scalar", 256.0) ** -0.5
    cap = config.optional("final_logit_softcapping", logit_cap)
    arch = replace(arch, embedding_gain=arch.width**0.5, score_scale=scale, logit_cap=cap)
    bias = config.get("attention_bias", False)
    return LlamaLike(arch, attention_bias=bias, norms=_NORMS, norms_less_one=True)
