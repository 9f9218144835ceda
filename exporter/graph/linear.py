"""Linear layers in the graph, in fp32, fp16 or int8."""

from functools import cached_property

import numpy as np

from ..decoder import Array, Linear
from .builder import Builder, Operand, Value

_ZERO_POINT = np.array(128, np.uint8)


class Rows:
    """Activations [tokens, channels] on their way into linears, which share their quantization."""

    def __init__(self, g: Builder, x: Operand, mix: Array | None = None) -> None:
        """`mix` is a square matrix to apply first, to each group of as many neighbouring channels."""
        if mix is not None:
            x = g.op("Reshape", g.op("Gemm", g.op("Reshape", x, [-1, len(mix)]), mix), g.op("Shape", x))
        self._g, self._x = g, x

    def project(self, linear: Linear, residual: Operand = None) -> Value:
        """x Wᵀ + bias, plus `residual` if there is one. A sum with a residual is in fp32."""
        return self._floats(linear, residual) if linear.scale is None else self._int8(linear, residual)

    def _floats(self, linear: Linear, residual: Operand) -> Value:
        g = self._g
        # A weight is written as it lies, except for WebGPU, whose transposed product is several times slower.
        transposed = not linear.weight.T.flags.c_contiguous and g.device != "webgpu"
        weight = g.matrix(linear.weight if transposed else linear.weight.T)
        if linear.bias is None and not g.half:
            return g.op("Gemm", self._x, weight, residual, transB=int(transposed))
        bias = None if linear.bias is None else g.floats(linear.bias)
        y = g.op("Gemm", self._x, weight, bias, transB=int(transposed))
        return y if residual is None else g.op("Add", residual, g.widen(y))

    def _int8(self, linear: Linear, residual: Operand) -> Value:
        g, (codes, steps) = self._g, self._quantized
        one = np.array(1, np.float32)
        y = g.op("com.microsoft.MatMulIntegerToFloat", codes, linear.weight.T, one, linear.scale, _ZERO_POINT)
        y = g.op("Mul", y, steps) if residual is None else g.op("com.microsoft.GatedAdd", residual, y, steps)
        return y if linear.bias is None else g.op("Add", y, linear.bias)

    @cached_property
    def _quantized(self) -> tuple[Value, Value]:
        """uint8 codes, and each token's own step [tokens, 1], so that no token depends on another."""
        g, x = self._g, self._x
        # Two reads of x cost less than writing |x|. The floor keeps a row of zeros from dividing by zero.
        highest, lowest = g.op("ReduceMax", x, [1]), g.op("ReduceMin", x, [1])
        reach = g.op("Max", highest, g.op("Neg", lowest), np.array(1e-20, np.float32))
        steps = g.op("Div", reach, np.array(127, np.float32))
        flat = g.op("Squeeze", steps, [1])
        return g.op(
            "QuantizeLinear", x, flat, g.op("Expand", _ZERO_POINT, g.op("Shape", flat)), axis=0
        ), steps
