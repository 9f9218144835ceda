"""The back end that writes an int8 model in fastppl's own operators, which `fastppl.kernels` implements.

Activations are [panels, channels, LANES]: each panel holds LANES tokens, one in each lane. The weights are
the very tensors that the stock graph has, so a bundle holds them once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..bundle import FUSED_DOMAIN, LANES
from ..decoder import (
    UNIT_EPSILON,
    Architecture,
    Array,
    DeltaRule,
    Head,
    Layer,
    Linear,
    Norm,
    OutputGate,
    Rotary,
)
from .builder import GraphBuilder, Operand, Outputs, Value
from .head import TILE

# Each group of this many activated channels has its own scale, so it is quantized in the cache.
_HIDDEN_GROUP = 512


class Quantized(NamedTuple):
    """Activations in int8, with a scale for each token and each `group` of channels."""

    codes: Value
    scales: Value
    group: int


@dataclass
class FusedBackend:
    """The `layers.Backend` of the fused int8 graph, which also writes the head."""

    graph: GraphBuilder
    arch: Architecture
    stop: Value  # A node gives up once this flag is set.
    # This is [panels, 1, LANES], each token's place in its window. If the graph has several first tokens, a
    # second channel has the index of the one that began that window.
    positions: Value
    rotary_tables: Callable[[Rotary], list[Value]]  # It gives cos and sin at those positions, in panels.
    query_factors: Value | None  # [panels, 1, LANES]
    # These are the layer's start keys, start values and mean key; or the arrays of its `StartState`.
    attention_constants: Sequence[Array] = ()
    mlp_slice: int | None = None

    def prepare(self, x: Value, norm: Norm | None, mix: Array | None = None) -> Quantized:
        """Normalizes `x`, mixes it by a Hadamard matrix, and rounds it to int8, in one node."""
        return self._quantize(x, self.arch.width, norm, mix)

    def project(self, x: Quantized, linear: Linear, residual: Value | None = None) -> Value:
        """Returns x Wᵀ + bias + residual, from one node."""
        operands: list[Operand] = [*_operands(linear), *([residual] if residual else [])]
        return self._node("Linear", 1, x.codes, x.scales, *operands, input_group=x.group)[0]

    def project_in_fp32(self, x: Value, norm: Norm | None, linears: Sequence[Linear]) -> list[Value]:
        """Returns norm(x) Wᵀ for each of the linear layers."""
        normed = self.normalize_groups(x, norm, self.arch.width) if norm else x
        return [self._node("Rotate", 1, normed, linear.weight.T)[0] for linear in linears]

    def normalize_groups(self, x: Value, norm: Norm, channels: int) -> Value:
        """Normalizes each group of as many channels as `norm` has gains."""
        return self._norm_node("Normalize", 1, x, norm, channels=channels)[0]

    def attend(self, layer: Layer, *qkv: Value) -> Value:
        """Applies the rotary positions and attention in one node."""
        arch = self.arch
        query, key, value = qkv
        if self.query_factors:
            query = self.graph.Mul(query, self.query_factors)
        shape = -1, arch.head_size
        attended, _ = self._node(
            "Attention",
            2,
            query,
            key,
            value,
            self.positions,
            *(array.reshape(shape).astype(np.float32) for array in self.attention_constants),
            *(self.rotary_tables(layer.rotary) if layer.rotary else ()),
            heads=arch.heads,
            angles=len(layer.rotary.frequencies) if layer.rotary else 0,
            scale=float(arch.score_scale or arch.head_size**-0.5),
            cap=float(arch.score_cap or 0),
            window=layer.window or 0,
        )
        return attended

    def apply_delta_rule(self, rule: DeltaRule, *operands: Value) -> Value:
        """Applies the convolutions and the delta rule in one node, and normalizes the result."""
        constants = *rule.filters, rule.decay_bias, rule.decay_rate, *self.attention_constants
        attributes = {"key_heads": rule.key_heads, "epsilon": UNIT_EPSILON}
        heads, _ = self._node("DeltaRule", 2, *operands, self.positions, *constants, **attributes)
        return self.normalize_groups(heads, rule.norm, rule.value_heads * len(rule.norm.gain))

    def prepare_heads(self, heads: Value) -> Quantized:
        """Rounds attention's result to int8."""
        return self._quantize(heads, self.arch.heads * self.arch.head_size)

    def gate_heads(self, x: Quantized, gate: OutputGate, heads: Value) -> Quantized:
        """Projects, activates, multiplies, mixes and quantizes in one node."""
        return self._activated(x, [*_operands(gate.linear), heads, gate.gain], gate.activation, gate.mix)

    def activate(self, x: Quantized, up: Linear, gate: Linear | None, mix: Array | None) -> Quantized:
        """Projects, activates, mixes and quantizes in one node."""
        weights = _operands(gate) + _operands(up) if gate else _operands(up)
        return self._activated(x, weights, self.arch.activation, mix)

    def add_normalized(self, stream: Value, x: Value, norm: Norm) -> Value:
        """Returns stream + norm(x)."""
        return self.graph.Add(stream, self.normalize_groups(x, norm, self.arch.width))

    def log_probs(self, x: Value, norm: Norm, head: Head, targets: Value, count: Value) -> Outputs:
        """Runs the final norm and the head. `targets` is in panels, of which `count` lanes are wanted."""
        (mixed,) = self._node("Rotate", 1, self.normalize_groups(x, norm, self.arch.width), head.mix)
        codes, scales, group = self._quantize(mixed, self.arch.width)
        tiles = head.tiles(TILE)
        weights = [self.graph.constant(array) for rows in tiles for array in _operands(head.tile(rows))]

        def output(moments: int, *shape: int) -> Value:
            attributes = {"input_group": group, "cap": float(head.cap or 0), "moments": moments}
            sums, _ = self._node("LogitSums", 2, codes, scales, targets, *weights, **attributes)
            (panels,) = self._node("LogSoftmax", 1, sums, blocks=len(tiles), moments=moments)
            return self.graph.Slice(from_panels(self.graph, panels, *shape), [0], count, [0])

        return Outputs(log_probs=output(0), signals=output(1, 3))

    def _node(self, operator: str, outputs: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Adds one of our operators. For some, the last of the `outputs` is the kernel's scratch memory."""
        return self.graph.node(f"{FUSED_DOMAIN}.{operator}", outputs, self.stop, *operands, **attributes)

    def _activated(
        self, x: Quantized, operands: Sequence[Operand], activation: str, mix: Array | None
    ) -> Quantized:
        groups = {"input_group": x.group, "output_group": _HIDDEN_GROUP}
        attributes = {**groups, "activation": activation, "mix": _mix_size(mix)}
        codes, scales, _ = self._node("ActivatedLinear", 3, x.codes, x.scales, *operands, **attributes)
        return Quantized(codes, scales, _HIDDEN_GROUP)

    def _quantize(self, x: Value, size: int, norm: Norm | None = None, mix: Array | None = None) -> Quantized:
        norm = norm or Norm(np.ones(size), normalizes=False)
        codes, scales, _ = self._norm_node("Quantize", 3, x, norm, mix=_mix_size(mix))
        return Quantized(codes, scales, size)

    def _norm_node(self, operator: str, outputs: int, x: Value, norm: Norm, **attributes: int) -> list[Value]:
        bias = np.zeros(len(norm.gain)) if norm.bias is None else norm.bias
        operands = x, norm.gain.astype(np.float32), bias.astype(np.float32)
        kind = self.arch.norm if norm.normalizes else "none"
        epsilon = float(self.arch.norm_epsilon)
        return self._node(operator, outputs, *operands, **attributes, norm=kind, epsilon=epsilon)


def to_panels(graph: GraphBuilder, x: Value, channels: int) -> Value:
    """Turns [tokens, channels], of a whole number of panels, into [panels, channels, LANES]."""
    return graph.Transpose(graph.Reshape(x, [-1, LANES, channels]), perm=[0, 2, 1])


def from_panels(graph: GraphBuilder, x: Value, *shape: int) -> Value:
    """Turns [panels, channels, LANES] into [tokens, *shape]."""
    return graph.Reshape(graph.Transpose(x, perm=[0, 2, 1]), [-1, *shape])


def _operands(linear: Linear) -> list[Array]:
    assert linear.scale is not None
    bias = np.zeros_like(linear.scale) if linear.bias is None else linear.bias
    return [linear.weight.T, linear.scale, bias]


def _mix_size(mix: Array | None) -> int:
    """A layer's mixes are Hadamard matrices, which their size alone tells."""
    return 1 if mix is None else len(mix)
