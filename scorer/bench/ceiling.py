"""The ceiling: how fast this CPU multiplies matrices that are already in its cache."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..engine.scorer import Scorer
from ..exporter.graph.device_tests import onnxruntime_matmul
from ..kernels.bridge.session import runnable_target
from ..kernels.library import CompileError, fused_matmul


def tokens_ceiling(scorer: Scorer, precision: str, threads: int, seconds: float = 1.0) -> float:
    """Returns the tokens a second at which bare products would get through the model's weights."""
    return product_ceiling(precision, threads, seconds) / scorer.bundle.manifest.matmul_weights


def product_ceiling(precision: str, threads: int, seconds: float = 1.0) -> float:
    """Returns the multiply-adds a second of our fastest product, in the cache, on every thread."""
    products = [onnxruntime_matmul(precision)]
    if precision == "int8" and (target := runnable_target()):
        with suppress(CompileError):  # The scorer has then taken the stock graph.
            products.append(fused_matmul(target))
    return max(_rate(*product, threads, seconds / len(products)) for product in products)


def _rate(multiply: Callable[[], object], multiply_adds: int, threads: int, seconds: float) -> float:
    def stream(_: int) -> float:
        started = time.perf_counter()
        runs = 0
        while (elapsed := time.perf_counter() - started) < seconds:
            multiply()
            runs += 1
        return multiply_adds * runs / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(stream, range(threads)))
