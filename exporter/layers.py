"""The parts of the forward pass. Activations are [tokens, channels]."""

from collections.abc import Callable
from functools import partial

from .builder import Builder, Value
from .decoder import Activation, Architecture, Array, Layer, Linear, Norm
from .linears import Rows

Attend = Callable[[Layer, Value, Value, Value], Value]


def block(
    g: Builder,
    shape: Architecture,
    layer: Layer,
    attend: Attend,
    x: Value,
    tap: Callable[[Value], None] = lambda _: None,
    mlp_slice: int | None = None,
) -> Value:
    """One layer. `tap` is shown the input of each of its four sets of linears.

    With `mlp_slice`, the MLP takes that many of its channels at a time, which stay in the cache.
    """

    def rows(value: Value, mix: Array | None = None) -> Rows:
        tap(value)
        return Rows(g, value, mix)

    def added(stream: Value, norm: Norm | None, branch: Callable[[Value | None], Value]) -> Value:
        """`branch` adds its result to what it is given, which saves a pass where no norm comes between."""
        return (
            g.op("Add", stream, normalize(g, shape, norm, g.widen(branch(None)))) if norm else branch(stream)
        )

    def mlp(total: Value | None) -> Value:
        h = rows(g.narrow(normalize(g, shape, layer.mlp_norm, x if shape.parallel_residual else y)))
        step = mlp_slice or shape.mlp_width
        for start in range(0, shape.mlp_width, step):
            part = slice(start, start + step)
            inner = activate(g, shape.activation, h.project((layer.gate or layer.up).rows(part)))
            if layer.gate:
                inner = g.op("Mul", inner, h.project(layer.up.rows(part)))
            down = Linear(layer.down.weight[:, part], None if start else layer.down.bias, layer.down.scale)
            total = rows(inner, layer.down_mix).project(down, total)
        assert total is not None
        return total

    h = rows(g.narrow(normalize(g, shape, layer.attention_norm, x)), layer.attention_mix)
    query = _normalized_heads(g, shape, layer.query_norm, h.project(layer.query), shape.heads)
    key = _normalized_heads(g, shape, layer.key_norm, h.project(layer.key), shape.kv_heads)
    attended = rows(attend(layer, query, key, h.project(layer.value)))
    y = added(x, layer.after_attention, partial(attended.project, layer.attention_out))
    return added(y, layer.after_mlp, mlp)


def normalize(g: Builder, shape: Architecture, norm: Norm | None, x: Value) -> Value:
    if norm is None:
        return x
    if not norm.normalizes:
        return g.op("Mul", x, norm.gain)
    if shape.norm == "rms":
        y = g.op("RMSNormalization", x, norm.gain, epsilon=float(shape.norm_epsilon))
        return y if norm.bias is None else g.op("Add", y, norm.bias)
    return g.op("LayerNormalization", x, norm.gain, norm.bias, epsilon=float(shape.norm_epsilon))


def _normalized_heads(g: Builder, shape: Architecture, norm: Norm | None, x: Value, heads: int) -> Value:
    if norm is None:
        return x
    x = normalize(g, shape, Norm(g.floats(norm.gain)), g.op("Reshape", x, [-1, len(norm.gain)]))
    return g.op("Reshape", x, [-1, heads * shape.head_size])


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
