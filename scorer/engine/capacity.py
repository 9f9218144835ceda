"""What else a scorer's model could do on this machine."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..exporter import PRECISIONS, stock_product
from ..kernels import CompileError, fused_product, runnable_target
from .scorer import Scorer

# These are round figures for int8's speed over fp32's: the fused graph's with AVX-512 VNNI, and the stock's.
_BEST_SPEEDUP = 3.5
_USUAL_SPEEDUP = 2.0


def possible_precisions(scorer: Scorer) -> list[str]:
    """Those that the model, the device and the start token allow."""
    manifest, start = scorer.bundle.manifest, scorer.windowing.first_input
    if manifest.route != "native" or (scorer.from_bundle and manifest.precision == "fp32"):
        return ["fp32"]
    own_start = start is not None and start == manifest.start_token
    return list(PRECISIONS[scorer.device.kind]) if own_start or scorer.device.is_gpu else ["fp32"]


def int8_speedup(scorer: Scorer) -> float | None:
    """Returns roughly how many times faster int8 would be, if this is an fp32 scorer that could use it."""
    if scorer.precision != "fp32" or "int8" not in possible_precisions(scorer):
        return None
    target = runnable_target()
    return _BEST_SPEEDUP if target and target.name == "avx512-vnni" else _USUAL_SPEEDUP


def ceiling(scorer: Scorer, precision: str, threads: int, seconds: float = 1.0) -> float:
    """The tokens a second at which bare products on the CPU would get through the model's weights."""
    return product_ceiling(precision, threads, seconds) / scorer.bundle.manifest.matmul_weights


def product_ceiling(precision: str, threads: int, seconds: float = 1.0) -> float:
    """Returns the multiply-adds a second of our fastest product, in the cache, on every thread."""
    products = [stock_product(precision)]
    if precision == "int8" and (target := runnable_target()):
        with suppress(CompileError):  # The scorer has then taken the stock graph.
            products.append(fused_product(target))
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
