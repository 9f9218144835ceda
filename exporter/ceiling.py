"""The machine's MatMul ceiling: one bare onnxruntime product that fits the cache, on every thread."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_ROWS, _INNER, _COLUMNS = 240, 768, 256


def matmul_ceiling(precision: str, threads: int, seconds: float = 1.0) -> float:
    """Multiply-adds a second."""
    from .builder import ScratchBuilder  # onnx is slow to import, and scoring does not need it.

    random = np.random.default_rng(0)
    kinds = (np.uint8, np.int8) if precision == "int8" else (np.float32, np.float32)
    x = random.integers(0, 255, (_ROWS, _INNER)).astype(kinds[0])
    weight = random.integers(-63, 63, (_INNER, _COLUMNS)).astype(kinds[1])
    g = ScratchBuilder()
    run = g.compile(g.op("MatMulInteger" if precision == "int8" else "MatMul", x, g.packed(weight)))

    def stream(_: int) -> float:
        started, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            run()
            runs += 1
        return _ROWS * _INNER * _COLUMNS * runs / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(stream, range(threads)))
