"""The parts of the forward pass. Activations are [tokens, channels]."""

from collections.abc import Callable

from .builder import Builder, Operand, Value
from .decoder import Activation, Architecture, Array, Layer, Linear, Norm
from .linears import Rows

Attend = Callable[[Value, Value, Value], Value]


def block(
    g: Builder,
    shape: Architecture,
    layer: Layer,
    attend: Attend,
    x: Operand,
    tap: Callable[[Value], None] = lambda _: None,
    mlp_slice: int | None = None,
) -> Value:
    """One layer. `tap` is shown the input of each of its four sets of linears.

    With `mlp_slice`, the MLP takes that many of its channels at a time, which stay in the cache.
    """

    def rows(value: Value, mix: Array | None = None) -> Rows:
        tap(value)
        return Rows(g, value, mix)

    h = rows(normalize(g, shape, layer.attention_norm, x), layer.attention_mix)
    attended = attend(h.project(layer.query), h.project(layer.key), h.project(layer.value))
    y = rows(attended).project(layer.attention_out, x)

    h = rows(normalize(g, shape, layer.mlp_norm, x if shape.parallel_residual else y))
    step = mlp_slice or shape.mlp_width
    for start in range(0, shape.mlp_width, step):
        part = slice(start, start + step)
        inner = activate(g, shape.activation, h.project((layer.gate or layer.up).rows(part)))
        if layer.gate:
            inner = g.op("Mul", inner, h.project(layer.up.rows(part)))
        down = Linear(layer.down.weight[:, part], None if start else layer.down.bias, layer.down.scale)
        y = rows(inner, layer.down_mix).project(down, y)
    return y


def normalize(g: Builder, shape: Architecture, norm: Norm, x: Operand) -> Value:
    if shape.norm == "rms":
        y = g.op("RMSNormalization", x, norm.gain, epsilon=float(shape.norm_epsilon))
        return y if norm.bias is None else g.op("Add", y, norm.bias)
    return g.op("LayerNormalization", x, norm.gain, norm.bias, epsilon=float(shape.norm_epsilon))


def activate(g: Builder, activation: Activation, x: Value) -> Value:
    match activation:
        case "gelu":
            return g.op("Gelu", x)
        case "gelu_tanh":
            return g.op("Gelu", x, approximate="tanh")
        case "relu":
            return g.op("Relu", x)
        case "silu":
            return g.op("com.microsoft.QuickGelu", x, alpha=1.0)
