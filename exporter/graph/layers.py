"""What a layer of the decoder is. A back end says how each of its steps is written into a graph."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from ..decoder import Architecture, Array, Layer, Linear, Norm
from .builder import Value

Prepared = TypeVar("Prepared")  # a back end's form of the activations that a linear layer takes


class Backend(Protocol[Prepared]):
    """Writes the steps of one layer as operators."""

    shape: Architecture
    mlp_slice: int | None  # The MLP takes this many of its channels at a time, or all of them.

    def prepare(self, x: Value, norm: Norm | None, mix: Array | None = None) -> Prepared:
        """Normalizes and mixes the residual stream for linear layers."""

    def project(self, x: Prepared, linear: Linear, residual: Value | None = None) -> Value:
        """Returns x Wᵀ + bias, plus `residual` if there is one."""

    def normalize_heads(self, x: Value, norm: Norm, heads: int) -> Value:
        """Normalizes a query or key over each head, or over all heads, as the gain's length tells."""

    def attend(self, layer: Layer, query: Value, key: Value, value: Value) -> Prepared:
        """Applies the rotary positions, if the layer has them, and causal attention."""

    def activate(self, x: Prepared, up: Linear, gate: Linear | None, mix: Array | None) -> Prepared:
        """Returns activation(gate(x)) * up(x), or activation(up(x)) without a gate, and mixes that."""

    def add_normalized(self, stream: Value, x: Value, norm: Norm) -> Value:
        """Returns stream + norm(x)."""


def block(backend: Backend[Prepared], layer: Layer, x: Value) -> Value:
    """Returns the residual stream after one layer."""
    shape = backend.shape

    def added(stream: Value, norm: Norm | None, branch: Callable[[Value | None], Value]) -> Value:
        """`branch` adds its result to what it is given, which saves a pass where no norm comes between."""
        return backend.add_normalized(stream, branch(None), norm) if norm else branch(stream)

    def mlp(source: Value, total: Value | None) -> Value:
        prepared = backend.prepare(source, layer.mlp_norm)
        step = backend.mlp_slice or shape.mlp_width
        for start in range(0, shape.mlp_width, step):
            part = slice(start, start + step)
            gate = layer.gate and layer.gate.rows(part)
            hidden = backend.activate(prepared, layer.up.rows(part), gate, layer.down_mix)
            down = Linear(layer.down.weight[:, part], None if start else layer.down.bias, layer.down.scale)
            total = backend.project(hidden, down, total)
        assert total is not None
        return total

    prepared = backend.prepare(x, layer.attention_norm, layer.attention_mix)
    query = backend.project(prepared, layer.query)
    if layer.query_norm:
        query = backend.normalize_heads(query, layer.query_norm, shape.heads)
    key = backend.project(prepared, layer.key)
    if layer.key_norm:
        key = backend.normalize_heads(key, layer.key_norm, shape.kv_heads)
    attended = backend.attend(layer, query, key, backend.project(prepared, layer.value))
    y = added(x, layer.after_attention, partial(backend.project, attended, layer.attention_out))
    return added(y, layer.after_mlp, partial(mlp, x if shape.parallel_residual else y))
