"""Causal attention with rotary positions in onnxruntime's own operators, for a CPU and for a GPU.

Windows are padded on the right, where no real token looks, so padding needs no mask.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..decoder import Architecture, Array, Layer, QueryGrowth, Rotary
from .builder import GraphBuilder, Operand, Value
from .head import soft_cap

_BLOCK = 64  # A CPU takes this many queries at a time.
_MASKED = np.array(-1e30, np.float32)  # A shader need not support infinity.
# WebGPU keeps only small buffers for reuse. The scores of all heads at once would be allocated anew at each
# step, which takes longer than computing them.
_HEADS_AT_ONCE = 4


class StartKV(NamedTuple):
    """One layer's key and value at position 0, for each of the tokens that a window may start with."""

    key: Array  # [starts, kv heads * head size]
    value: Array  # [starts, kv heads * head size]


def rotary_tables(
    graph: GraphBuilder, arch: Architecture, rotary: Rotary, positions: Value, length: Value
) -> list[Value]:
    """Returns cos and sin [tokens, pairs of channels] for `positions` in windows of `length` tokens.

    The graph computes them as it runs, so a long context costs nothing.
    """
    frequencies = graph.constant(np.array(rotary.frequencies, np.float32))
    if rotary.long_frequencies:
        is_long = graph.Greater(length, arch.long_from)
        frequencies = graph.Where(is_long, np.array(rotary.long_frequencies, np.float32), frequencies)
    angles = graph.Mul(graph.to_float32(graph.Unsqueeze(positions, [1])), frequencies)
    return [graph.narrow(graph.scale(function(angles), rotary.gain)) for function in (graph.Cos, graph.Sin)]


def query_factors(graph: GraphBuilder, growth: QueryGrowth, positions: Value) -> Value:
    """Returns the factors [tokens, 1] of the queries at `positions`."""
    one = np.array(1, np.float32)
    periods = graph.to_float32(graph.Unsqueeze(graph.Div(positions, growth.period), [1]))
    return graph.narrow(graph.Add(graph.scale(graph.Log(graph.Add(periods, one)), growth.rate), one))


class _Attention:
    """What both devices share. A call's operands and its result are [tokens, their heads * head size]."""

    positions: Value  # [length]
    _key_count: Value  # [1]

    def __init__(self, graph: GraphBuilder, arch: Architecture, batch_shape: Operand) -> None:
        """`batch_shape` holds the number of windows and their length."""
        self._graph = graph
        self._arch = arch
        self._length = graph.Gather(batch_shape, [1])
        self._window_shape = graph.Concat(batch_shape, [-1], axis=0)
        self._tables = cache(lambda rope: rotary_tables(graph, arch, rope, self.positions, self._key_count))
        self._query_factors = cache(lambda growth: query_factors(graph, growth, self.positions))
        optional = {"scale": arch.score_scale, "softcap": arch.score_cap}
        self._attributes = {name: float(value) for name, value in optional.items() if value}

    def _by_window(self, rotary: Rotary | None, *qkv: Value) -> list[Value]:
        """Returns query, key and value as [windows, length, channels], with the first two rotated."""
        query, key, value = (self._graph.Reshape(x, self._window_shape) for x in qkv)
        if rotary:
            query = self._rotate(query, self._arch.heads, rotary)
            key = self._rotate(key, self._arch.kv_heads, rotary)
        if self._arch.query_growth:
            query = self._graph.Mul(query, self._query_factors(self._arch.query_growth))
        return [query, key, value]

    def _rotate(self, x: Value, heads: int, rotary: Rotary) -> Value:
        attributes = {"num_heads": heads, "rotary_embedding_dim": 2 * len(rotary.frequencies)}
        return self._graph.op("com.microsoft.RotaryEmbedding", x, [0], *self._tables(rotary), **attributes)

    def _attention_op(self, *operands: Value, kv_heads: int, **attributes: int) -> Value:
        heads = {"q_num_heads": self._arch.heads, "kv_num_heads": kv_heads}
        return self._graph.Attention(*operands, **attributes, **heads, **self._attributes)

    def _by_token(self, x: Value) -> Value:
        return self._graph.Reshape(x, [-1, self._arch.heads * self._arch.head_size])


class CpuAttention(_Attention):
    """Attention for a block of queries at a time, against the keys from its window's start to its own end.

    That skips the masked half of the scores and keeps the rest small enough for the cache.
    `offset` is [1] if a `StartKV` stands before each window, and else [0]. `starts` picks each one's row.
    """

    def __init__(
        self, graph: GraphBuilder, arch: Architecture, batch_shape: Value, offset: Operand, starts: Operand
    ) -> None:
        super().__init__(graph, arch, batch_shape)
        self._offset = offset
        self._starts = graph.Unsqueeze(starts, [1])
        # A lone last query joins the block before it. Alone it would go to a kernel that rounds otherwise,
        # and its result would depend on how far its batch is padded.
        self._blocks = graph.Squeeze(graph.Max(graph.Div(graph.Add(self._length, _BLOCK - 2), _BLOCK), 1))
        self._key_count = graph.Add(self._length, offset)
        self.positions = graph.Range(graph.Squeeze(offset), graph.Squeeze(self._key_count), 1)
        self._mask = cache(self._band_mask)

    def __call__(
        self,
        layer: Layer,
        *qkv: Value,
        start: StartKV | None,
        tap: Callable[[list[Value]], None] = lambda _: None,
    ) -> Value:
        """Attends to `start` and the window's own tokens. `tap` sees the rotated keys, and the values."""
        graph = self._graph
        mask = self._mask(layer.window)
        query, key, value = self._by_window(layer.rotary, *qkv)
        tap([key, value])
        if start:
            key = self._prepend(start.key, key)
            value = self._prepend(start.value, value)

        def attend_block(block: Value) -> Value:
            first = graph.Mul(block, [_BLOCK])
            is_last = graph.Equal(graph.Add(block, 1), self._blocks)
            end = graph.Where(is_last, self._length, graph.Add(first, _BLOCK))
            key_start = graph.constant([0])
            key_end = graph.Add(end, self._offset)
            if layer.window:
                key_start = graph.Max(key_start, graph.Sub(graph.Add(first, self._offset), layer.window - 1))
            shift = graph.Sub(self._length, first)
            mask_start = graph.Concat([0], graph.Add(shift, key_start), axis=0)
            mask_end = graph.Concat(graph.Sub(end, first), graph.Add(shift, key_end), axis=0)
            return self._attention_op(
                graph.Slice(query, first, end, [1]),
                graph.Slice(key, key_start, key_end, [1]),
                graph.Slice(value, key_start, key_end, [1]),
                graph.Slice(mask, mask_start, mask_end),
                kv_heads=self._arch.kv_heads,
            )

        return self._by_token(graph.concat_loop(self._blocks, attend_block, axis=1))

    def _band_mask(self, window: int | None) -> Value:
        """Returns the mask that every block takes a slice of. Its diagonal begins at column `_key_count`."""
        graph = self._graph
        diagonal = graph.Squeeze(self._key_count)
        shape = graph.Concat([_BLOCK + 1], graph.Add(self._key_count, _BLOCK + 1), axis=0)
        masked = graph.Expand(np.array(-np.inf, np.float32), shape)
        later = graph.Trilu(masked, graph.Add(diagonal, 1), upper=1)
        if not window:
            return later
        return graph.Add(later, graph.Trilu(masked, graph.Sub(diagonal, window), upper=0))

    def _prepend(self, first: Array, rest: Value) -> Value:
        graph = self._graph
        repeated = graph.Slice(graph.Gather(first, self._starts), [0], self._offset, [1])
        return graph.Concat(repeated, rest, axis=1)


class GpuAttention(_Attention):
    """Attention over whole windows."""

    def __init__(self, graph: GraphBuilder, arch: Architecture, batch_shape: Value) -> None:
        super().__init__(graph, arch, batch_shape)
        self._key_count = self._length
        self.positions = graph.Range(0, graph.Squeeze(self._length), 1)
        self._mask = cache(self._additive_mask if graph.device == "webgpu" else self._boolean_mask)

    def __call__(self, layer: Layer, *qkv: Value) -> Value:
        attend = self._on_webgpu if self._graph.device == "webgpu" else self._on_cuda
        return self._by_token(attend(layer.window, *self._by_window(layer.rotary, *qkv)))

    def _on_cuda(self, window: int | None, query: Value, key: Value, value: Value) -> Value:
        kv_heads = self._arch.kv_heads
        if not self._graph.half_products:  # In fp32, CUDA's fused kernel takes no grouped heads.
            key, value = (self._graph.Reshape(self._repeat_kv(x), [0, 0, -1]) for x in (key, value))
            kv_heads = self._arch.heads
        attend = partial(self._attention_op, query, key, value, kv_heads=kv_heads)
        if not window or window >= self._arch.context:
            return attend(is_causal=1)
        # A mask rules out the fastest kernel, so only a batch that is longer than the window gets one.
        is_longer = self._graph.Greater(self._length, window)
        mask = self._mask(window)
        return self._graph.choose(is_longer, partial(attend, mask), partial(attend, is_causal=1))

    def _on_webgpu(self, window: int | None, query: Value, key: Value, value: Value) -> Value:
        """WebGPU has no Attention. Its fused operators are wrong on SwiftShader, and little faster."""
        graph = self._graph
        arch = self._arch
        query = graph.scale(query, arch.score_scale or arch.head_size**-0.5)
        query = graph.Transpose(graph.Reshape(query, [0, 0, arch.heads, -1]), perm=[0, 2, 1, 3])
        key = graph.Transpose(self._repeat_kv(key), perm=[0, 2, 3, 1])  # [windows, heads, head size, length]
        value = graph.Transpose(self._repeat_kv(value), perm=[0, 2, 1, 3])
        attended = []
        for first in range(0, arch.heads, _HEADS_AT_ONCE):
            heads = [first], [first + _HEADS_AT_ONCE], [1]  # These are a slice's start, end and axis.
            scores = graph.MatMul(graph.Slice(query, *heads), graph.Slice(key, *heads))
            scores = graph.Add(soft_cap(graph, scores, arch.score_cap), self._mask(window))
            attended.append(graph.MatMul(graph.Softmax(scores), graph.Slice(value, *heads)))
        return graph.Transpose(graph.concat(attended, axis=1), perm=[0, 2, 1, 3])

    def _repeat_kv(self, x: Value) -> Value:
        """Returns keys or values as [windows, length, query heads, head size]."""
        arch = self._arch
        x = self._graph.Reshape(x, [0, 0, arch.kv_heads, -1])
        kv_head = np.arange(arch.heads) // (arch.heads // arch.kv_heads)
        return x if arch.heads == arch.kv_heads else self._graph.Gather(x, kv_head, axis=2)

    def _boolean_mask(self, window: int | None) -> Value:
        graph = self._graph
        distance = graph.Sub(graph.Unsqueeze(self.positions, [1]), self.positions)  # [queries, keys]
        return graph.And(graph.Greater(distance, -1), graph.Less(distance, window))

    def _additive_mask(self, window: int | None) -> Value:
        graph = self._graph
        masked = graph.Expand(_MASKED, graph.Concat(self._length, self._length, axis=0))
        later = graph.Trilu(masked, 1, upper=1)
        return graph.Add(later, graph.Trilu(masked, -window, upper=0)) if window else later
