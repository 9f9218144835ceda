"""Rearranges a bundle's weights from the layout of onnxruntime's own operators into tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .bridge.c_api import Array
from .layout import LANES, ROWS, ceil_div


class Int8Linear(NamedTuple):
    """A linear layer as a bundle holds it."""

    weight: Array  # [inputs, outputs] of int8
    scale: Array  # [outputs]
    bias: Array  # [outputs]


class PackedLinear:
    """A linear layer as `Product` in source/linear.py takes it, with its outputs padded to whole tiles."""

    def __init__(self, inputs: int, outputs: int, group_size: int, zero_point: int) -> None:
        tiles = ceil_div(outputs, ROWS)
        self._group_size = group_size  # This many inputs share a quantization step.
        self._zero_point = zero_point
        self.weights = np.zeros((tiles, ceil_div(inputs, 4), ROWS), np.int32)
        self.offsets = np.zeros((tiles, ceil_div(inputs, group_size), ROWS), np.int32)
        self.scales = np.zeros(tiles * ROWS, np.float32)
        self.biases = np.zeros(tiles * ROWS, np.float32)

    def fill(self, first: int, linear: Int8Linear) -> None:
        """Packs `linear` as the outputs from `first` on, which must be the start of a tile."""
        inputs, outputs = linear.weight.shape
        tiles = slice(first // ROWS, ceil_div(first + outputs, ROWS))
        words = np.zeros((self.weights.shape[1], outputs, 4), np.int8)
        for byte in range(4):
            rows = linear.weight[byte::4]
            words[: len(rows), :, byte] = rows
        self.weights[tiles] = as_tiles(words.view(np.int32)[:, :, 0])
        groups = np.split(linear.weight, range(self._group_size, inputs, self._group_size))
        sums = np.stack([group.sum(axis=0, dtype=np.int32) for group in groups])
        self.offsets[tiles] = as_tiles(self._zero_point * sums)
        self.scales[first : first + outputs] = linear.scale
        self.biases[first : first + outputs] = linear.bias


def as_tiles(matrix: Array) -> Array:
    """Turns [depth, outputs] into a view of [tiles, depth, ROWS], with zeros to fill the last tile."""
    padding = -matrix.shape[1] % ROWS
    if padding:
        matrix = np.pad(matrix, [(0, 0), (0, padding)])
    return matrix.reshape(len(matrix), -1, ROWS).swapaxes(0, 1)


def as_vectors(rows: Array) -> Array:
    """Turns [m, n, channels] into [m, n, vectors, LANES], with zeros to fill each row's last vector."""
    padded = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % LANES)])
    return padded.reshape(*rows.shape[:2], -1, LANES)


def interleave(linears: Sequence[Int8Linear]) -> Int8Linear:
    """Returns one linear layer in which the outputs of `linears` alternate."""
    if len(linears) == 1:
        return linears[0]
    stacked = (np.stack(parts, axis=-1) for parts in zip(*linears, strict=True))
    return Int8Linear(*(part.reshape(*part.shape[:-2], -1) for part in stacked))
