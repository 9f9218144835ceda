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
    """Rotary positions on the first `dims` channels of each head, paired as (i, i + dims/2)."""

    frequencies: tuple[float, ...]  # radians a position, for each pair
    gain: float = 1.0  # of the channels that turn
    long_frequencies: tuple[float, ...] = ()  # in a window over Architecture.long_from

    @property
    def dims(self) -> int:
        return 2 * len(self.frequencies)


@dataclass(frozen=True)
class Architecture:
    """What all the layers have in common."""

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
    score_scale: float | None = None  # of attention's scores; by default 1/sqrt(head_size)
    score_cap: float | None = None  # c, for c tanh(score / c)
    logit_cap: float | None = None
    long_from: int | None = None  # A longer window takes other rotary frequencies, at all its positions.

    @property
    def matmul_weights(self) -> int:
        """The multiply-adds for one token, attention's own left out."""
        layer = 2 * (self.heads + self.kv_heads) * self.head_size + (3 if self.gated else 2) * self.mlp_width
        return self.width * (self.depth * layer + self.vocabulary)


@dataclass(frozen=True)
class Linear:
    weight: Array  # [outputs, inputs]
    bias: Array | None = None
    scale: Array | None = None  # [outputs], where the weight is int8

    def rows(self, index: slice | Array) -> "Linear":
        return Linear(self.weight[index], *(None if x is None else x[index] for x in (self.bias, self.scale)))


@dataclass(frozen=True)
class Norm:
    gain: Array
    bias: Array | None = None
    normalizes: bool = True  # or else it is the gain alone


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm | None
    query: Linear
    key: Linear
    value: Linear
    attention_out: Linear
    mlp_norm: Norm | None
    up: Linear
    down: Linear
    gate: Linear | None = None
    rotary: Rotary | None = None
    window: int | None = None  # of the keys that a query sees, its own included
    # Over each head, or over all heads, as their gains' length tells.
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    # Of what each half adds to the residual stream.
    after_attention: Norm | None = None
    after_mlp: Norm | None = None
    # For int8: square matrices that mix the inputs of q, k and v, and of `down`, in groups of channels.
    attention_mix: Array | None = None
    down_mix: Array | None = None


@dataclass(frozen=True)
class Head:
    vocabulary: int
    tile: Callable[[slice], Linear]  # for a range of the vocabulary
    cap: float | None = None
    mix: Array | None = None

    def tiles(self, size: int) -> list[slice]:
        return [slice(at, min(at + size, self.vocabulary)) for at in range(0, self.vocabulary, size)]


@dataclass(frozen=True)
class Decoder:
    """Layers are read on demand, so an export holds one at a time."""

    architecture: Architecture
    embedding: Array  # [vocabulary, width], in the checkpoint's own float type
    layer: Callable[[int], Layer]
    final_norm: Norm
    output_embedding: Array  # as `embedding`
    position_embedding: Array | None = None

    def head(self, centred: bool = False) -> Head:
        """Centring takes out the mean row, which leaves smaller logits to round and the same softmax."""
        table, cap = self.output_embedding, self.architecture.logit_cap
        if not centred or cap:
            return Head(len(table), lambda rows: Linear(table[rows].astype(np.float32)), cap)
        mean = table.mean(axis=0, dtype=np.float64).astype(np.float32)
        return Head(len(table), lambda rows: Linear(table[rows].astype(np.float32) - mean))

    def embed(self, ids: Array, start: int) -> Array:
        """The residual stream [tokens, width] of `ids` at the positions from `start` on."""
        x: Array = self.embedding[ids].astype(np.float32) * np.float32(self.architecture.embedding_gain)
        return x if self.position_embedding is None else x + self.position_embedding[start : start + len(ids)]
