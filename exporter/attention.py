"""Causal attention over right-padded windows, with rotary positions."""

import numpy as np
import onnx_ir as ir

from .builder import Builder, Value
from .decoder import Architecture

BLOCK = 64


class Attention:
    """Takes queries a block at a time, each against the keys up to the block's end.

    That skips the masked half of the scores and keeps the rest small enough for the cache.
    Padding needs no mask: it lies to the right, where no real token looks.
    """

    def __init__(self, g: Builder, shape: Architecture, input_ids: Value) -> None:
        self._g, self._shape = g, shape
        self._length = g.op("Shape", input_ids, start=1)
        self._windows = g.op("Concat", g.op("Shape", input_ids), [-1], axis=0)
        length = g.op("Squeeze", self._length)
        self._blocks = g.op("Div", g.op("Add", length, BLOCK - 1), BLOCK)
        self.positions = g.op("Range", 0, length, 1)

        # [BLOCK, length + BLOCK], with its diagonal at column `length`: each block's mask is a slice of it.
        size = g.op("Concat", [BLOCK], g.op("Add", self._length, BLOCK), axis=0)
        hidden = g.op("Expand", np.array(-np.inf, np.float32), size)
        self._band = g.op("Trilu", hidden, g.op("Add", length, 1), upper=1)

        if shape.rotary:
            column = g.op("Cast", g.op("Unsqueeze", self.positions, [1]), to=ir.DataType.FLOAT)
            angles = g.op("Mul", column, shape.rotary.frequencies())
            self._turn = g.op("Cos", angles), g.op("Sin", angles)

    def __call__(self, query: Value, key: Value, value: Value) -> Value:
        """Each operand, and the result, is [tokens, its heads * head size]."""
        g, shape = self._g, self._shape
        query, key, value = (g.op("Reshape", each, self._windows) for each in (query, key, value))
        query, key = self._rotated(query, shape.heads), self._rotated(key, shape.kv_heads)

        def block(step: Value) -> Value:
            start = g.op("Mul", step, [BLOCK])
            end = g.op("Min", g.op("Add", start, BLOCK), self._length)
            corner = g.op("Concat", [0], g.op("Sub", self._length, start), axis=0)
            extent = g.op("Concat", g.op("Sub", end, start), end, axis=0)
            return g.op(
                "Attention",
                g.op("Slice", query, start, end, [1]),
                g.op("Slice", key, [0], end, [1]),
                g.op("Slice", value, [0], end, [1]),
                g.op("Slice", self._band, corner, g.op("Add", corner, extent)),
                q_num_heads=shape.heads,
                kv_num_heads=shape.kv_heads,
            )

        mixed = g.concatenated(self._blocks, block, axis=1)
        return g.op("Reshape", mixed, [-1, shape.heads * shape.head_size])

    def _rotated(self, x: Value, heads: int) -> Value:
        if not (rotary := self._shape.rotary):
            return x
        return self._g.op(
            "com.microsoft.RotaryEmbedding",
            x,
            [0],
            *self._turn,
            num_heads=heads,
            rotary_embedding_dim=rotary.dims,
        )
