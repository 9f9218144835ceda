"""The back end that writes a layer in onnxruntime's own operators. Activations are [tokens, channels]."""

from collections.abc import Callable
from dataclasses import dataclass

from ..decoder import Activation, Architecture, Array, Layer, Linear, Norm
from .builder import Builder, Value
from .linear import Rows

Attend = Callable[[Layer, Value, Value, Value], Value]


@dataclass
class StockBackend:
    """Implements `layers.Backend` for every precision and device."""

    g: Builder
    shape: Architecture
    attention: Attend
    tap: Callable[[Value], None] = lambda _: None  # It sees the input of each of the four sets of linears.
    mlp_slice: int | None = None

    def prepare(self, x: Value, norm: Norm | None, mix: Array | None = None) -> Rows:
        return self._rows(self.g.narrow(normalize(self.g, self.shape, norm, x)), mix)

    def project(self, x: Rows, linear: Linear, residual: Value | None = None) -> Value:
        return x.project(linear, residual)

    def normalize_heads(self, x: Value, norm: Norm, heads: int) -> Value:
        g = self.g
        x = normalize(g, self.shape, Norm(g.floats(norm.gain)), g.op("Reshape", x, [-1, len(norm.gain)]))
        return g.op("Reshape", x, [-1, heads * self.shape.head_size])

    def attend(self, layer: Layer, query: Value, key: Value, value: Value) -> Rows:
        return self._rows(self.attention(layer, query, key, value))

    def activate(self, x: Rows, up: Linear, gate: Linear | None, mix: Array | None) -> Rows:
        hidden = _activated(self.g, self.shape.activation, x.project(gate or up))
        if gate:
            hidden = self.g.op("Mul", hidden, x.project(up))
        return self._rows(hidden, mix)

    def add_normalized(self, stream: Value, x: Value, norm: Norm) -> Value:
        return self.g.op("Add", stream, normalize(self.g, self.shape, norm, self.g.widen(x)))

    def _rows(self, x: Value, mix: Array | None = None) -> Rows:
        self.tap(x)
        return Rows(self.g, x, mix)


def normalize(g: Builder, shape: Architecture, norm: Norm | None, x: Value) -> Value:
    """Applies `norm`, if there is one, to each token."""
    if norm is None:
        return x
    if not norm.normalizes:
        return g.op("Mul", x, norm.gain)
    if shape.norm == "rms":
        y = g.op("RMSNormalization", x, norm.gain, epsilon=float(shape.norm_epsilon))
        return y if norm.bias is None else g.op("Add", y, norm.bias)
    return g.op("LayerNormalization", x, norm.gain, norm.bias, epsilon=float(shape.norm_epsilon))


def _activated(g: Builder, activation: Activation, x: Value) -> Value:
    match activation:
        case "gelu":
            return g.op("Gelu", x)
        case "gelu_tanh":
            return g.op("Gelu", x, approximate="tanh")
        case "relu":
            return g.op("Relu", x)
        case "silu":
            return g.op("com.microsoft.QuickGelu", x, alpha=1.0)
