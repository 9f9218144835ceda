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

    dims: int
    base: float

    def frequencies(self) -> Array:
        # Rounded to float32 at each step, as in training; a last bit here is 1e-4 rad at position 2,000.
        exponents = np.arange(0, self.dims, 2, dtype=np.float32) / np.float32(self.dims)
        return np.float32(1) / (self.base ** exponents.astype(np.float64)).astype(np.float32)


@dataclass(frozen=True)
class Architecture:
    """All that the config decides."""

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
    rotary: Rotary | None = None
    gated: bool = False
    parallel_residual: bool = False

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


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm
    query: Linear
    key: Linear
    value: Linear
    attention_out: Linear
    mlp_norm: Norm
    up: Linear
    down: Linear
    gate: Linear | None = None
    # For int8: square matrices that mix the inputs of q, k and v, and of `down`, in groups of channels.
    attention_mix: Array | None = None
    down_mix: Array | None = None


@dataclass(frozen=True)
class Head:
    norm: Norm
    tile: Callable[[slice], Linear]  # for a range of the vocabulary
    mix: Array | None = None


@dataclass(frozen=True)
class Decoder:
    """Layers are read on demand, so an export holds one at a time."""

    architecture: Architecture
    embedding: Array  # [vocabulary, width], in the checkpoint's own float type
    layer: Callable[[int], Layer]
    final_norm: Norm
    output_embedding: Array  # as `embedding`
    position_embedding: Array | None = None

    @property
    def head(self) -> Head:
        return Head(self.final_norm, lambda rows: Linear(self.output_embedding[rows].astype(np.float32)))

    def embed(self, ids: Array, start: int) -> Array:
        """The residual stream [tokens, width] of `ids` at the positions from `start` on."""
        x: Array = self.embedding[ids].astype(np.float32)
        return x if self.position_embedding is None else x + self.position_embedding[start : start + len(ids)]
