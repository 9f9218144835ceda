"""The back end that writes a model in onnxruntime's own operators. Activations are [tokens, channels]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..decoder import Architecture, Array, Decoder, DeltaRule, Layer, Linear, Norm, OutputGate
from .builder import GraphBuilder, Value, as_floats

_ZERO_POINT = np.array(128, np.uint8)
_ACTIVATIONS: dict[str, Callable[[GraphBuilder, Value], Value]] = {
    "gelu": lambda graph, x: graph.Gelu(x),
    "gelu_tanh": lambda graph, x: graph.Gelu(x, approximate="tanh"),
    "relu": lambda graph, x: graph.Relu(x),
    "sigmoid": lambda graph, x: graph.Sigmoid(x),
    "silu": lambda graph, x: graph.op("com.microsoft.QuickGelu", x, alpha=1.0),
}


class LinearInput:
    """The input of one or more linear layers, which in int8 share its quantization."""

    def __init__(self, graph: GraphBuilder, x: Value, mix: Array | None = None) -> None:
        """`mix` is a square matrix to apply first, to each group of as many neighbouring channels."""
        if mix is not None:
            x = graph.Reshape(graph.Gemm(graph.Reshape(x, [-1, len(mix)]), mix), graph.Shape(x))
        self._graph = graph
        self._x = x

    def project(self, linear: Linear, residual: Value | None = None) -> Value:
        """Returns x Wᵀ + bias, plus `residual` if there is one. A sum with a residual is in fp32."""
        return self._floats(linear, residual) if linear.scale is None else self._int8(linear, residual)

    def _floats(self, linear: Linear, residual: Value | None) -> Value:
        graph = self._graph
        # A weight is written as it lies, except for WebGPU, whose transposed product is several times slower.
        transposed = not linear.weight.T.flags.c_contiguous and graph.device != "webgpu"
        weight = graph.matrix(linear.weight if transposed else linear.weight.T)
        if linear.bias is None and not graph.half_products:
            return graph.Gemm(self._x, weight, residual, transB=int(transposed))
        bias = None if linear.bias is None else as_floats(linear.bias, graph.half_products)
        y = graph.Gemm(self._x, weight, bias, transB=int(transposed))
        return y if residual is None else graph.Add(residual, graph.widen(y))

    def _int8(self, linear: Linear, residual: Value | None) -> Value:
        graph = self._graph
        codes, scales = self._quantized
        operands = codes, linear.weight.T, np.array(1, np.float32), linear.scale, _ZERO_POINT
        y = graph.op("com.microsoft.MatMulIntegerToFloat", *operands)
        y = graph.op("com.microsoft.GatedAdd", residual, y, scales) if residual else graph.Mul(y, scales)
        return y if linear.bias is None else graph.Add(y, linear.bias)

    @cached_property
    def _quantized(self) -> tuple[Value, Value]:
        """The uint8 codes, and each token's own scale [tokens, 1], so that no token depends on another."""
        graph = self._graph
        # Two reads of x cost less than writing |x|. The floor keeps a row of zeros from dividing by zero.
        highest = graph.ReduceMax(self._x, [1])
        absmax = graph.Max(highest, graph.Neg(graph.ReduceMin(self._x, [1])), np.array(1e-20, np.float32))
        scales = graph.Div(absmax, np.array(127, np.float32))
        flat = graph.Squeeze(scales, [1])
        codes = graph.QuantizeLinear(self._x, flat, graph.Expand(_ZERO_POINT, graph.Shape(flat)), axis=0)
        return codes, scales


@dataclass
class StockBackend:
    """The `layers.Backend` for every precision and device."""

    graph: GraphBuilder
    arch: Architecture
    attention: Callable[..., Value]  # It takes the layer, and then its query, key and value.
    delta_rule: Callable[..., Value]  # It takes the arguments of `apply_delta_rule`.
    tap: Callable[[Value], None] = lambda _: None  # It sees the input of each of the four sets of linears.
    mlp_slice: int | None = None

    def with_attention_options(self, **options: Any) -> "StockBackend":
        """Returns a back end that passes these keywords to both kinds of attention."""
        attention = partial(self.attention, **options)
        return replace(self, attention=attention, delta_rule=partial(self.delta_rule, **options))

    def prepare(self, x: Value, norm: Norm | None, mix: Array | None = None) -> LinearInput:
        """Normalizes `x` in fp32, and mixes it in the type of the graph's products."""
        return self._linear_input(self.graph.narrow(normalize(self.graph, self.arch, norm, x)), mix)

    def project(self, x: LinearInput, linear: Linear, residual: Value | None = None) -> Value:
        """Returns x Wᵀ + bias + residual."""
        return x.project(linear, residual)

    def project_in_fp32(self, x: Value, norm: Norm | None, linears: Sequence[Linear]) -> list[Value]:
        """Returns norm(x) Wᵀ for each of the linear layers."""
        normed = normalize(self.graph, self.arch, norm, x)
        return [self.graph.Gemm(normed, np.ascontiguousarray(linear.weight.T)) for linear in linears]

    def normalize_groups(self, x: Value, norm: Norm, channels: int) -> Value:
        """Normalizes a query or a key, in the type of the graph's products."""
        graph = self.graph
        norm = Norm(as_floats(norm.gain, graph.half_products))
        x = normalize(graph, self.arch, norm, graph.Reshape(x, [-1, len(norm.gain)]))
        return graph.Reshape(x, [-1, channels])

    def attend(self, layer: Layer, *qkv: Value) -> Value:
        """Applies the device's attention."""
        return self.attention(layer, *qkv)

    def apply_delta_rule(self, rule: DeltaRule, *operands: Value) -> Value:
        """Applies linear attention."""
        return self.delta_rule(rule, *operands)

    def prepare_heads(self, heads: Value) -> LinearInput:
        """Makes attention's result the input of a linear layer."""
        return self._linear_input(heads)

    def gate_heads(self, x: LinearInput, gate: OutputGate, heads: Value) -> LinearInput:
        """Returns activation(gate(x)) * heads, scaled and mixed."""
        graph = self.graph
        gated = graph.Mul(_ACTIVATIONS[gate.activation](graph, x.project(gate.linear)), heads)
        return self._linear_input(gated if gate.gain is None else graph.Mul(gated, gate.gain), gate.mix)

    def activate(self, x: LinearInput, up: Linear, gate: Linear | None, mix: Array | None) -> LinearInput:
        """Returns the MLP's hidden activations."""
        hidden = _ACTIVATIONS[self.arch.activation](self.graph, x.project(gate or up))
        return self._linear_input(self.graph.Mul(hidden, x.project(up)) if gate else hidden, mix)

    def add_normalized(self, stream: Value, x: Value, norm: Norm) -> Value:
        """Returns stream + norm(x), in fp32."""
        return self.graph.Add(stream, normalize(self.graph, self.arch, norm, self.graph.widen(x)))

    def _linear_input(self, x: Value, mix: Array | None = None) -> LinearInput:
        self.tap(x)
        return LinearInput(self.graph, x, mix)


def initial_stream(graph: GraphBuilder, decoder: Decoder, embedded: Value, positions: Value) -> Value:
    """Returns the residual stream [tokens, width] from the embedding's rows [..., positions, width]."""
    x = graph.scale(embedded, decoder.arch.embedding_gain)
    if decoder.position_embedding is not None:
        x = graph.Add(x, graph.Gather(decoder.position_embedding, positions))
    return graph.Reshape(x, [-1, decoder.arch.width])


def normalize(graph: GraphBuilder, arch: Architecture, norm: Norm | None, x: Value) -> Value:
    """Applies `norm`, if there is one, to each token."""
    if norm is None:
        return x
    if not norm.normalizes:
        return graph.Mul(x, norm.gain)
    if arch.norm == "rms":
        y = graph.RMSNormalization(x, norm.gain, epsilon=float(arch.norm_epsilon))
        return y if norm.bias is None else graph.Add(y, norm.bias)
    return graph.LayerNormalization(x, norm.gain, norm.bias, epsilon=float(arch.norm_epsilon))
