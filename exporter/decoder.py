"""The one description of a decoder that every family maps onto and the graph is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Activation = Literal["gelu", "gelu_tanh", "relu", "sigmoid", "silu"]

UNIT_EPSILON = 1e-6  # The delta rule adds this to the squared length that it scales a query or a key by.


@dataclass(frozen=True)
class Rotary:
    """Rotary positions on a head's first 2n channels, which are paired as (i, i + n)."""

    frequencies: tuple[float, ...]  # [n], in radians for each position
    gain: float = 1.0  # It scales the rotated channels.
    long_frequencies: tuple[float, ...] = ()  # A window longer than `Architecture.long_from` takes these.


@dataclass(frozen=True)
class QueryGrowth:
    """Scales the query at position p by 1 + rate * ln(1 + p // period), which sharpens late attention."""

    rate: float
    period: int


@dataclass(frozen=True)
class DeltaSizes:
    """How many layers have a `DeltaRule` in place of softmax attention, and its sizes."""

    layers: int
    key_heads: int
    value_heads: int  # Neighbouring value heads may share one head of queries and keys.
    key_size: int
    value_size: int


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
    query_growth: QueryGrowth | None = None
    gated_attention: bool = False  # Every layer has an `OutputGate`.
    delta: DeltaSizes | None = None

    @property
    def matmul_weights(self) -> int:
        """The multiply-adds for one token, without those of attention's scores and of a `DeltaRule`."""
        output_linears = 2 if self.gated_attention else 1
        attention = ((1 + output_linears) * self.heads + 2 * self.kv_heads) * self.head_size
        rows = self.vocabulary + self.depth * (attention + (3 if self.gated else 2) * self.mlp_width)
        if self.delta:
            keys = self.delta.key_heads * self.delta.key_size
            values = self.delta.value_heads * self.delta.value_size
            rows += self.delta.layers * (2 * keys + (1 + output_linears) * values - attention)
        return self.width * rows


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
class DeltaRule:
    """Linear attention, in which each value head keeps a state [key size, value size] of the earlier tokens.

    The query, key and value each pass a causal convolution and SiLU. Each head of the first two is then
    scaled to a length of 1. For each token in turn:

        state *= exp(-decay_rate * softplus(decay(x) + decay_bias))
        state += key ⊗ sigmoid(beta(x)) * (value - key · state)
        result = norm(query · state / sqrt(key size))
    """

    key_heads: int
    filters: tuple[Array, ...]  # [taps, channels] for the query, key and value. The last tap is the newest.
    # These two stay in fp32, since they are tiny and an error in them lasts for many tokens.
    decay: Linear  # [value heads, width]
    beta: Linear  # [value heads, width]
    decay_bias: Array  # [value heads]
    decay_rate: Array  # [value heads]
    norm: Norm  # It is over each value head.

    @property
    def value_heads(self) -> int:
        """The number of value heads, which is a multiple of `key_heads`."""
        return len(self.decay_rate)

    @property
    def key_size(self) -> int:
        """The channels in a head of the query or the key."""
        return int(self.filters[0].shape[1]) // self.key_heads


@dataclass(frozen=True)
class OutputGate:
    """Multiplies attention's result by activation(linear(x)), where x is the input of q, k and v."""

    linear: Linear
    activation: Activation
    # In int8, the product is then multiplied by these gains [channels], and mixed in groups of channels.
    gain: Array | None = None
    mix: Array | None = None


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
    delta_rule: DeltaRule | None = None  # It takes the place of softmax attention.
    output_gate: OutputGate | None = None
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
