"""The one description of a decoder that every family maps onto and the graph is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Activation = Literal["gelu", "gelu_tanh", "relu", "silu"]


@dataclass(frozen=True)
class Rotary:
    """Rotary positions on a head's first 2n channels, which are paired as (i, i + n)."""

    frequencies: tuple[float, ...]  # [n], in radians for each position
    gain: float = 1.0  # It scales the rotated channels.
    long_frequencies: tuple[float, ...] = ()  # A window longer than `Architecture.long_from` takes these.


@dataclass(frozen=True)
class Architecture:
    """The sizes and settings that all the layers have in common."""

    vocabulary: int
    context: int
    width: int
    depth: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    activation: Activation
    norm: Literal["layer", "rms"]
    norm_epsilon: float
    gated: bool = False
    parallel_residual: bool = False
    embedding_gain: float = 1.0
    score_scale: float | None = None  # Attention's scores are scaled by this, or else by 1/sqrt(head_size).
    score_cap: float | None = None  # A soft cap c turns x into c tanh(x / c).
    logit_cap: float | None = None
    long_from: int | None = None  # A longer window takes other rotary frequencies, at all its positions.

    @property
    def matmul_weights(self) -> int:
        """The multiply-adds for one token, without those of attention's scores."""
        layer = 2 * (self.heads + self.kv_heads) * self.head_size + (3 if self.gated else 2) * self.mlp_width
        return self.width * (self.depth * layer + self.vocabulary)


@dataclass(frozen=True)
class Linear:
    """A linear layer. It has a `scale` only if its weight is in int8."""

    weight: Array  # [outputs, inputs]
    bias: Array | None = None  # [outputs]
    scale: Array | None = None  # [outputs]

    def rows(self, index: slice | Array) -> "Linear":
        """Returns the linear layer that computes only these outputs."""
        return Linear(self.weight[index], *(None if x is None else x[index] for x in (self.bias, self.scale)))


@dataclass(frozen=True)
class Norm:
    """The weights of a LayerNorm or an RMSNorm, as `Architecture.norm` says."""

    gain: Array
    bias: Array | None = None
    normalizes: bool = True  # Otherwise only the gain is applied.


@dataclass(frozen=True)
class Layer:
    """The weights and settings of one transformer block."""

    query: Linear
    key: Linear
    value: Linear
    attention_out: Linear
    up: Linear
    down: Linear
    gate: Linear | None = None
    rotary: Rotary | None = None
    window: int | None = None  # A query sees this many keys, its own included.
    # These norms come before the attention and the MLP.
    attention_norm: Norm | None = None
    mlp_norm: Norm | None = None
    # These come after them, before the sum with the residual stream.
    post_attention_norm: Norm | None = None
    post_mlp_norm: Norm | None = None
    # These are over each head, or over all heads, as their gains' length tells.
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    # In int8, these square matrices mix the inputs of q, k and v, and of `down`, in groups of channels.
    attention_mix: Array | None = None
    down_mix: Array | None = None


@dataclass(frozen=True)
class Head:
    """The LM head, whose weights are fetched for a tile of the vocabulary at a time."""

    vocabulary: int
    tile: Callable[[slice], Linear]
    cap: float | None = None
    mix: Array | None = None

    def tiles(self, size: int) -> list[slice]:
        """Returns the ranges of `size` tokens that cover the vocabulary."""
        return [slice(start, min(start + size, self.vocabulary)) for start in range(0, self.vocabulary, size)]


@dataclass(frozen=True)
class Decoder:
    """A whole model. Its layers are read on demand, so an export holds one at a time."""

    arch: Architecture
    embedding: Array  # [vocabulary, width], in the checkpoint's own float type
    layer: Callable[[int], Layer]
    final_norm: Norm
    output_embedding: Array  # [vocabulary, width], likewise
    position_embedding: Array | None = None  # [context, width]

    def head(self, centred: bool = False) -> Head:
        """Returns the head. A `centred` one lacks the mean row: same softmax, smaller logits to round."""
        table = self.output_embedding
        if not centred or self.arch.logit_cap:
            return Head(len(table), lambda rows: Linear(table[rows].astype(np.float32)), self.arch.logit_cap)
        mean = table.mean(axis=0, dtype=np.float64).astype(np.float32)
        return Head(len(table), lambda rows: Linear(table[rows].astype(np.float32) - mean))

    def embed(self, ids: Array, start: int) -> Array:
        """Returns the residual stream [tokens, width] of `ids` at the positions from `start` on."""
        x: Array = self.embedding[ids].astype(np.float32) * np.float32(self.arch.embedding_gain)
        return x if self.position_embedding is None else x + self.position_embedding[start : start + len(ids)]
