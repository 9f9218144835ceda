"""Rotary positions in the graph. Their angles are computed as it runs, so a long context costs nothing.

Causal attention on a CPU, over right-padded windows.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..decoder import Architecture, Array, Layer, Rotary
from .builder import Builder, Operand, Value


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


BLOCK = 64


class Past(NamedTuple):
    """One layer's key and value at position 0, each [1, kv heads * head size]."""

    key: Array
    value: Array


class Attention:
    """Takes queries a block at a time, each against the keys from its window's start to its own end.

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

        self._turned, self._keys, self._bands = Turns(g, shape, self.positions, keys), keys, cache(self._band)

    def __call__(
        self,
        layer: Layer,
        query: Value,
        key: Value,
        value: Value,
        past: Past | None,
        tap: Callable[[list[Value]], None] = lambda _: None,
    ) -> Value:
        """Each operand, and the result, is [tokens, its heads * head size]. `tap` sees key and value."""
        g, shape, band = self._g, self._shape, self._bands(layer.window)
        query, key, value = (g.op("Reshape", each, self._unflattened) for each in (query, key, value))
        query = self._turned(layer.rotary, query, shape.heads)
        key = self._turned(layer.rotary, key, shape.kv_heads)
        tap([key, value])
        if past:
            key, value = self._after(past.key, key), self._after(past.value, value)

        def block(step: Value) -> Value:
            start = g.op("Mul", step, [BLOCK])
            is_last = g.op("Equal", g.op("Add", step, 1), self._blocks)
            end = g.op("Where", is_last, self._length, g.op("Add", start, BLOCK))
            first, seen = g.constant([0]), g.op("Add", end, self._offset)
            if layer.window:
                first = g.op("Max", first, g.op("Sub", g.op("Add", start, self._offset), layer.window - 1))
            shift = g.op("Sub", self._length, start)
            corner = g.op("Concat", [0], g.op("Add", shift, first), axis=0)
            far_corner = g.op("Concat", g.op("Sub", end, start), g.op("Add", shift, seen), axis=0)
            return g.op(
                "Attention",
                g.op("Slice", query, start, end, [1]),
                g.op("Slice", key, first, seen, [1]),
                g.op("Slice", value, first, seen, [1]),
                g.op("Slice", band, corner, far_corner),
                **score_settings(shape),
            )

        mixed = g.concatenated(self._blocks, block, axis=1)
        return g.op("Reshape", mixed, [-1, shape.heads * shape.head_size])

    def _band(self, window: int | None) -> Value:
        """Each block's mask is a slice of this one, whose diagonal begins at column `keys`."""
        g, diagonal = self._g, self._g.op("Squeeze", self._keys)
        size = g.op("Concat", [BLOCK + 1], g.op("Add", self._keys, BLOCK + 1), axis=0)
        hidden = g.op("Expand", np.array(-np.inf, np.float32), size)
        later = g.op("Trilu", hidden, g.op("Add", diagonal, 1), upper=1)
        if not window:
            return later
        return g.op("Add", later, g.op("Trilu", hidden, g.op("Sub", diagonal, window), upper=0))

    def _after(self, first: Array, rest: Value) -> Value:
        g = self._g
        each = g.op("Slice", g.op("Expand", first, self._past_size), [0], self._offset, [1])
        return g.op("Concat", each, rest, axis=1)


def score_settings(shape: Architecture) -> dict[str, float]:
    """The attributes of the operator Attention."""
    optional = {"scale": shape.score_scale, "softcap": shape.score_cap}
    heads: dict[str, float] = {"q_num_heads": shape.heads, "kv_num_heads": shape.kv_heads}
    return heads | {name: float(value) for name, value in optional.items() if value}
