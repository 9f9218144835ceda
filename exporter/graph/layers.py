"""A decoder layer's forward pass, written once. A back end says which operators each of its steps becomes."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from ..decoder import Architecture, Array, DeltaRule, Layer, Linear, Norm, OutputGate
from .builder import Value

Prepared = TypeVar("Prepared")  # This is a back end's form of the activations that a linear layer takes.


class Backend(Protocol[Prepared]):
    """The steps of a layer, each of which adds operators to a graph."""

    arch: Architecture
    mlp_slice: int | None  # The MLP takes this many of its channels at a time, or all of them.

    def prepare(self, x: Value, norm: Norm | None, mix: Array | None = None) -> Prepared:
        """Normalizes and mixes the residual stream for linear layers."""

    def project(self, x: Prepared, linear: Linear, residual: Value | None = None) -> Value:
        """Returns x Wᵀ + bias, plus `residual` if there is one."""

    def project_in_fp32(self, x: Value, norm: Norm | None, linears: Sequence[Linear]) -> list[Value]:
        """Returns norm(x) Wᵀ for each of some small linear layers without a bias, in fp32 in any graph."""

    def normalize_groups(self, x: Value, norm: Norm, channels: int) -> Value:
        """Normalizes each group of as many channels as `norm` has gains, such as each head of a query."""

    def attend(self, layer: Layer, *qkv: Value) -> Value:
        """Applies the rotary positions, if the layer has them, and causal attention."""

    def apply_delta_rule(self, rule: DeltaRule, *operands: Value) -> Value:
        """Applies linear attention to the query, key and value, and the logits of decay and beta."""

    def prepare_heads(self, heads: Value) -> Prepared:
        """Makes attention's result the input of a linear layer, as it is."""

    def gate_heads(self, x: Prepared, gate: OutputGate, heads: Value) -> Prepared:
        """Returns activation(gate(x)) * heads, and scales and mixes that."""

    def activate(self, x: Prepared, up: Linear, gate: Linear | None, mix: Array | None) -> Prepared:
        """Returns activation(gate(x)) * up(x), or activation(up(x)) without a gate, and mixes that."""

    def add_normalized(self, stream: Value, x: Value, norm: Norm) -> Value:
        """Returns stream + norm(x)."""


def decoder_layer(backend: Backend[Prepared], layer: Layer, x: Value) -> Value:
    """Returns the residual stream after one layer."""
    # Where no norm comes between, a branch's last product adds the residual itself, which saves a pass.
    if layer.post_attention_norm:
        h = backend.add_normalized(x, _attention(backend, layer, x, None), layer.post_attention_norm)
    else:
        h = _attention(backend, layer, x, residual=x)
    mlp_input = x if backend.arch.parallel_residual else h
    if layer.post_mlp_norm:
        return backend.add_normalized(h, _mlp(backend, layer, mlp_input, None), layer.post_mlp_norm)
    return _mlp(backend, layer, mlp_input, residual=h)


def _attention(backend: Backend[Prepared], layer: Layer, x: Value, residual: Value | None) -> Value:
    normed = backend.prepare(x, layer.attention_norm, layer.attention_mix)
    query = backend.project(normed, layer.query)
    if layer.query_norm:
        query = backend.normalize_groups(query, layer.query_norm, len(layer.query.weight))
    key = backend.project(normed, layer.key)
    if layer.key_norm:
        key = backend.normalize_groups(key, layer.key_norm, len(layer.key.weight))
    value = backend.project(normed, layer.value)
    rule = layer.delta_rule
    if rule:
        logits = backend.project_in_fp32(x, layer.attention_norm, [rule.decay, rule.beta])
        heads = backend.apply_delta_rule(rule, query, key, value, *logits)
    else:
        heads = backend.attend(layer, query, key, value)
    gate = layer.output_gate
    prepared = backend.gate_heads(normed, gate, heads) if gate else backend.prepare_heads(heads)
    return backend.project(prepared, layer.attention_out, residual)


def _mlp(backend: Backend[Prepared], layer: Layer, x: Value, residual: Value | None) -> Value:
    normed = backend.prepare(x, layer.mlp_norm)
    step = backend.mlp_slice or backend.arch.mlp_width
    for start in range(0, backend.arch.mlp_width, step):
        part = slice(start, start + step)
        gate = layer.gate.rows(part) if layer.gate else None
        hidden = backend.activate(normed, layer.up.rows(part), gate, layer.down_mix)
        down = Linear(layer.down.weight[:, part], None if start else layer.down.bias, layer.down.scale)
        total = residual = backend.project(hidden, down, residual)
    return total
