"""A graph of one product, to see whether a device starts before a model is exported for it.

A bare onnxruntime product that fits the cache, by which a machine's ceiling is timed.
"""

from collections.abc import Callable

import numpy as np


def device_test_graph(half: bool) -> bytes:
    """From `x` [1, 8] in fp32 to `y`, which is twice that."""
    from .builder import ScratchBuilder  # onnx is slow to import, and scoring on a CPU does not need it.

    g = ScratchBuilder(half)
    x = g.narrow(g.input("x", np.float32, 1, 8))
    g.output("y", g.widen(g.op("Gemm", x, g.floats(2 * np.eye(8)))), 1, 8)
    return g.serialized()


_ROWS, _INNER, _COLUMNS = 240, 768, 256
_REPEATS = 16  # With a single product in each call, many threads would queue for the GIL.


def stock_matmul(precision: str) -> tuple[Callable[[], object], int]:
    """Returns a function that runs the product, and its number of multiply-adds."""
    from .builder import ScratchBuilder  # onnx is slow to import, and scoring does not need it.

    random = np.random.default_rng(0)
    kinds = (np.uint8, np.int8) if precision == "int8" else (np.float32, np.float32)
    x = random.integers(0, 255, (_ROWS, _INNER)).astype(kinds[0])
    weight = random.integers(-63, 63, (_INNER, _COLUMNS)).astype(kinds[1])
    g = ScratchBuilder()
    operator = "MatMulInteger" if precision == "int8" else "MatMul"
    operands = g.constant(x), g.packed(weight)
    first_rows = [g.op("Gather", g.op(operator, *operands), [0]) for _ in range(_REPEATS)]
    return g.compile(g.join(first_rows, axis=0)), _REPEATS * _ROWS * _INNER * _COLUMNS
