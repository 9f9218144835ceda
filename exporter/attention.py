"""Causal attention over right-padded windows, with rotary positions."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from .builder import Builder, Operand, Value
from .decoder import Architecture, Array

BLOCK = 64


class Past(NamedTuple):
    """One layer's key and value at position 0, each [1, kv heads * head size]."""

    key: Array
    value: Array


class Attention:
    """Takes queries a block at a time, each against the keys up to the block's end.

    That skips the masked half of the scores and keeps the rest small enough for the cache.
    Padding needs no mask: it lies to the right, where no real token looks.

    `size` is [windows, length]. `offset` is [1] if a `Past` stands before each window, else [0].
    """

    def __init__(self, g: Builder, shape: Architecture, size: Operand, offset: Operand) -> None:
        self._g, self._shape, self._offset = g, shape, offset
        self._length = g.op("Gather", size, [1])
        self._unflattened = g.op("Concat", size, [-1], axis=0)
        self._past_size = g.op("Concat", g.op("Gather", size, [0]), [1, 1], axis=0)
        # A lone last query joins the block before it. Alone it would go to a kernel that rounds otherwise,
        # and its result would depend on how far its batch is padded.
        self._blocks = g.op(
            "Squeeze", g.op("Max", g.op("Div", g.op("Add", self._length, BLOCK - 2), BLOCK), 1)
        )
        keys = g.op("Add", self._length, offset)
        self.positions = g.op("Range", g.op("Squeeze", offset), g.op("Squeeze", keys), 1)

        # Each block's mask is a slice of this one, whose diagonal begins at column `keys`.
        band_size = g.op("Concat", [BLOCK + 1], g.op("Add", keys, BLOCK + 1), axis=0)
        hidden = g.op("Expand", np.array(-np.inf, np.float32), band_size)
        self._band = g.op("Trilu", hidden, g.op("Squeeze", g.op("Add", keys, 1)), upper=1)

        if shape.rotary:
            column = g.op("Cast", g.op("Unsqueeze", self.positions, [1]), to=ir.DataType.FLOAT)
            angles = g.op("Mul", column, shape.rotary.frequencies())
            self._turn = g.op("Cos", angles), g.op("Sin", angles)

    def __call__(self, query: Value, key: Value, value: Value, past: Past | None) -> Value:
        """Each operand, and the result, is [tokens, its heads * head size]."""
        g, shape = self._g, self._shape
        query, key, value = (g.op("Reshape", each, self._unflattened) for each in (query, key, value))
        query, key = self._rotated(query, shape.heads), self._rotated(key, shape.kv_heads)
        if past:
            key, value = self._after(past.key, key), self._after(past.value, value)

        def block(step: Value) -> Value:
            start = g.op("Mul", step, [BLOCK])
            is_last = g.op("Equal", g.op("Add", step, 1), self._blocks)
            end = g.op("Where", is_last, self._length, g.op("Add", start, BLOCK))
            seen = g.op("Add", end, self._offset)
            corner = g.op("Concat", [0], g.op("Sub", self._length, start), axis=0)
            extent = g.op("Concat", g.op("Sub", end, start), seen, axis=0)
            return g.op(
                "Attention",
                g.op("Slice", query, start, end, [1]),
                g.op("Slice", key, [0], seen, [1]),
                g.op("Slice", value, [0], seen, [1]),
                g.op("Slice", self._band, corner, g.op("Add", corner, extent)),
                q_num_heads=shape.heads,
                kv_num_heads=shape.kv_heads,
            )

        mixed = g.concatenated(self._blocks, block, axis=1)
        return g.op("Reshape", mixed, [-1, shape.heads * shape.head_size])

    def _after(self, first: Array, rest: Value) -> Value:
        g = self._g
        each = g.op("Slice", g.op("Expand", first, self._past_size), [0], self._offset, [1])
        return g.op("Concat", each, rest, axis=1)

    def _rotated(self, x: Value, heads: int) -> Value:
        if not (rotary := self._shape.rotary):
            return x
        settings = {"num_heads": heads, "rotary_embedding_dim": rotary.dims}
        return self._g.op("com.microsoft.RotaryEmbedding", x, [0], *self._turn, **settings)
