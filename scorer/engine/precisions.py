"""Which precisions a scorer's model can run in on this machine, and what int8 would gain."""

from ..exporter import PRECISIONS
from ..kernels import runnable_target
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
