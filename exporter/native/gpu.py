"""The decoder's forward pass for a GPU. It has the inputs and output of graph.py, and no control flow.

In fp16 on CUDA the products and attention are in fp16. The residual stream, the norms and the softmax over
the vocabulary stay in fp32. On WebGPU only the stored matrices are in fp16.

Causal attention on a GPU, over whole right-padded windows.
"""

from functools import cache
from pathlib import Path

import numpy as np

from ..decoder import Architecture, Decoder, Layer
from ..graph.attention import Turns, score_settings
from ..graph.builder import Builder, FileBuilder, Value
from ..graph.head import capped, log_probs
from ..graph.layers import block
from ..graph.stock import StockBackend, normalize
from ..progress import counted


def write_gpu_graph(decoder: Decoder, path: Path, device: str, half: bool) -> None:
    shape = decoder.architecture
    with path.with_suffix(".data").open("wb") as data:
        g = FileBuilder(data, device, half)
        ids = g.input("input_ids", np.int64, "windows", "length")
        positions, targets = (g.input(name, np.int64, "scored") for name in ("positions", "targets"))
        attention = GpuAttention(g, shape, g.op("Shape", ids))

        x = g.times(g.embedded(decoder.embedding, ids), shape.embedding_gain)
        if decoder.position_embedding is not None:
            x = g.op("Add", x, g.op("Gather", decoder.position_embedding, attention.positions))
        x = g.op("Reshape", x, [-1, shape.width])
        for index in counted(range(shape.depth), f"Writing {path.stem}", "layers"):
            x = block(StockBackend(g, shape, attention), decoder.layer(index), x)

        x = normalize(g, shape, decoder.final_norm, g.op("Gather", x, positions))
        outputs = log_probs(g, decoder.head(centred=half), x, targets)
    g.save(path, *outputs)


_HIDDEN = np.array(-1e30, np.float32)  # A shader need not support infinity.

# WebGPU keeps only small buffers for reuse. The scores of all heads at once would be allocated anew at each
# step, which takes longer than computing them.
_HEADS_AT_ONCE = 4


class GpuAttention:
    """`size` is [windows, length]."""

    def __init__(self, g: Builder, shape: Architecture, size: Value) -> None:
        self._g, self._shape = g, shape
        self._length = g.op("Gather", size, [1])
        self._unflattened = g.op("Concat", size, [-1], axis=0)
        self.positions = g.op("Range", 0, g.op("Squeeze", self._length), 1)
        self._turned = Turns(g, shape, self.positions, self._length)
        self._mask = cache(self._added_mask if g.device == "webgpu" else self._visible)

    def __call__(self, layer: Layer, query: Value, key: Value, value: Value) -> Value:
        """Each operand, and the result, is [tokens, its heads * head size]."""
        g, shape = self._g, self._shape
        query, key, value = (g.op("Reshape", each, self._unflattened) for each in (query, key, value))
        query = self._turned(layer.rotary, query, shape.heads)
        key = self._turned(layer.rotary, key, shape.kv_heads)
        attend = self._spelled_out if g.device == "webgpu" else self._fused
        return g.op("Reshape", attend(layer.window, query, key, value), [-1, shape.heads * shape.head_size])

    def _fused(self, window: int | None, query: Value, key: Value, value: Value) -> Value:
        g, shape = self._g, self._shape
        settings = score_settings(shape)
        if not g.half:  # In fp32, CUDA's fused kernel takes no grouped heads.
            key, value = (g.op("Reshape", self._by_head(each), [0, 0, -1]) for each in (key, value))
            settings["kv_num_heads"] = shape.heads
        if window:
            return g.op("Attention", query, key, value, self._mask(window), **settings)
        return g.op("Attention", query, key, value, is_causal=1, **settings)

    def _spelled_out(self, window: int | None, query: Value, key: Value, value: Value) -> Value:
        """WebGPU has no Attention. Its fused operators are wrong on SwiftShader, and little faster."""
        g, shape = self._g, self._shape
        query = g.times(query, shape.score_scale or shape.head_size**-0.5)
        query = g.op("Transpose", g.op("Reshape", query, [0, 0, shape.heads, -1]), perm=[0, 2, 1, 3])
        key = g.op("Transpose", self._by_head(key), perm=[0, 2, 3, 1])
        value = g.op("Transpose", self._by_head(value), perm=[0, 2, 1, 3])
        attended = []
        for first in range(0, shape.heads, _HEADS_AT_ONCE):
            heads = [first], [first + _HEADS_AT_ONCE], [1]  # the start, end and axis of a slice
            scores = g.op("MatMul", g.op("Slice", query, *heads), g.op("Slice", key, *heads))
            scores = g.op("Add", capped(g, scores, shape.score_cap), self._mask(window))
            attended.append(g.op("MatMul", g.op("Softmax", scores), g.op("Slice", value, *heads)))
        return g.op("Transpose", g.join(attended, axis=1), perm=[0, 2, 1, 3])

    def _by_head(self, x: Value) -> Value:
        """Keys or values as [windows, length, query heads, head size]."""
        g, shape = self._g, self._shape
        x = g.op("Reshape", x, [0, 0, shape.kv_heads, -1])
        served = np.arange(shape.heads) // (shape.heads // shape.kv_heads)
        return x if shape.heads == shape.kv_heads else g.op("Gather", x, served, axis=2)

    def _visible(self, window: int | None) -> Value:
        g = self._g
        back = g.op("Sub", g.op("Unsqueeze", self.positions, [1]), self.positions)
        return g.op("And", g.op("Greater", back, -1), g.op("Less", back, window))

    def _added_mask(self, window: int | None) -> Value:
        g = self._g
        hidden = g.op("Expand", _HIDDEN, g.op("Concat", self._length, self._length, axis=0))
        later = g.op("Trilu", hidden, 1, upper=1)
        return g.op("Add", later, g.op("Trilu", hidden, -window, upper=0)) if window else later
