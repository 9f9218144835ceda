"""Graphs of a bare matrix product: one to see whether a device starts, and one to time a CPU."""

from collections.abc import Callable

import numpy as np

_ROWS = 240  # A product of these sizes fits the cache.
_INNER = 768
_COLUMNS = 256
_REPEATS = 16  # With a single product in each call, many threads would queue for the GIL.


def device_test_graph(half: bool) -> bytes:
    """Returns a graph from `x` [1, 8] in fp32 to `y`, which is twice that."""
    from .builder import ScratchGraph, as_floats  # onnx is slow to import, and a CPU scores without it.

    graph = ScratchGraph(half)
    x = graph.narrow(graph.input("x", np.float32, 1, 8))
    return graph.serialize(graph.widen(graph.Gemm(x, as_floats(2 * np.eye(8), half))), "y", [1, 8])


def onnxruntime_matmul(precision: str) -> tuple[Callable[[], object], int]:
    """Returns a function that runs onnxruntime's own product, and its number of multiply-adds."""
    from .builder import ScratchGraph

    is_int8 = precision == "int8"
    random = np.random.default_rng(0)
    graph = ScratchGraph()
    x = graph.constant(random.integers(0, 255, (_ROWS, _INNER)).astype("uint8" if is_int8 else "float32"))
    w = graph.packed(random.integers(-63, 63, (_INNER, _COLUMNS)).astype("int8" if is_int8 else "float32"))
    matmul = graph.MatMulInteger if is_int8 else graph.MatMul
    first_rows = [graph.Gather(matmul(x, w), [0]) for _ in range(_REPEATS)]
    return graph.compile(graph.concat(first_rows, axis=0)), _REPEATS * _ROWS * _INNER * _COLUMNS
