"""Rotary positions in the graph. Their angles are computed as it runs, so a long context costs nothing."""

import numpy as np
import onnx_ir as ir

from .builder import Builder, Value
from .decoder import Architecture, Rotary


class Turns:
    """For windows of `length` ([1]) positions, of which the tokens at hand have `positions`."""

    def __init__(self, g: Builder, shape: Architecture, positions: Value, length: Value) -> None:
        self._g, self._long_from, self._positions, self._length = g, shape.long_from, positions, length
        self._tables: dict[Rotary, list[Value]] = {}

    def __call__(self, rotary: Rotary | None, x: Value, heads: int) -> Value:
        """`x` is [windows, tokens, heads * head size]."""
        if not rotary:
            return x
        if rotary not in self._tables:
            self._tables[rotary] = self.cos_and_sin(rotary)
        settings = {"num_heads": heads, "rotary_embedding_dim": rotary.dims}
        return self._g.op("com.microsoft.RotaryEmbedding", x, [0], *self._tables[rotary], **settings)

    def cos_and_sin(self, rotary: Rotary) -> list[Value]:
        """Returns both as [tokens, pairs of channels]."""
        g = self._g
        frequencies = g.constant(np.array(rotary.frequencies, np.float32))
        if rotary.long_frequencies:
            is_long = g.op("Greater", self._length, self._long_from)
            frequencies = g.op("Where", is_long, np.array(rotary.long_frequencies, np.float32), frequencies)
        column = g.op("Cast", g.op("Unsqueeze", self._positions, [1]), to=ir.DataType.FLOAT)
        angles = g.op("Mul", column, frequencies)
        return [g.narrow(g.times(g.op(kind, angles), rotary.gain)) for kind in ("Cos", "Sin")]
