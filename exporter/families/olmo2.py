"""OLMo 2: norms after attention and the MLP and none before, and on the query and key of all heads."""

from ..checkpoint.config import Config
from .common import ModelSpec
from .llama_like import LlamaLike, read_architecture

_NORMS = {"post_attention_norm": "post_attention_layernorm", "post_mlp_norm": "post_feedforward_layernorm"}


def read_spec(config: Config) -> ModelSpec:
    """Reads an Olmo2Config."""
    return read_olmo(config).spec(config)


def read_olmo(config: Config) -> LlamaLike:
    """Reads what OLMo 2 and 3 have in common."""
    arch = read_architecture(config, vocabulary=50304, context=2048, epsilon=1e-5)
    bias = config.get("attention_bias", False)
    widths = arch.heads * arch.head_size, arch.kv_heads * arch.head_size
    return LlamaLike(arch, attention_bias=bias, norms=_NORMS, qk_norm_widths=widths)
