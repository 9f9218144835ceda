"""The few sizes of an unknown architecture that matter, under the names that configs give them."""

from collections.abc import Mapping
from typing import Any

_CONTEXT = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"),
    *("max_target_positions", "context_length", "n_ctx"),
)
_WIDTH = "hidden_size", "n_embd", "n_embed", "d_model"
_HEADS = "num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads", "decoder_attention_heads"


def context(config: Mapping[str, Any], default: int) -> int:
    """A model with no table of positions, such as BLOOM, declares none."""
    return _first(config, _CONTEXT, default)


def width(config: Mapping[str, Any]) -> int:
    return _first(config, _WIDTH, 4096)


def heads(config: Mapping[str, Any]) -> int:
    return _first(config, _HEADS, 32)


def _first(config: Mapping[str, Any], keys: tuple[str, ...], default: int) -> int:
    return next((value for value in map(config.get, keys) if type(value) is int and value > 0), default)
