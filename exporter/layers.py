"""The parts of the forward pass. Activations are [tokens, channels]."""

from collections.abc import Callable

from .builder import Builder, Operand, Value
from .decoder import Activation, Architecture, Layer, Linear, Norm

Attend = Callable[[Value, Value, Value], Value]


def block(g: Builder, shape: Architecture, layer: Layer, attend: Attend, x: Operand) -> Value:
    h = normalize(g, shape, layer.attention_norm, x)
    mixed = attend(*(project(g, each, h) for each in (layer.query, layer.key, layer.value)))
    attended = g.op("Add", x, project(g, layer.attention_out, mixed))

    h = normalize(g, shape, layer.mlp_norm, x if shape.parallel_residual else attended)
    inner = activate(g, shape.activation, project(g, layer.gate or layer.up, h))
    if layer.gate:
        inner = g.op("Mul", inner, project(g, layer.up, h))
    return g.op("Add", attended, project(g, layer.down, inner))


def project(g: Builder, linear: Linear, x: Operand) -> Value:
    transposed = not linear.weight.T.flags.c_contiguous  # Written as it lies; onnxruntime repacks it anyway.
    weight = linear.weight if transposed else linear.weight.T
    return g.op("Gemm", x, weight, linear.bias, transB=int(transposed))


def normalize(g: Builder, shape: Architecture, norm: Norm, x: Operand) -> Value:
    if shape.norm == "rms":
        return g.op("RMSNormalization", x, norm.gain, epsilon=float(shape.norm_epsilon))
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
