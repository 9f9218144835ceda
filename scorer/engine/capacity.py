"""What else a scorer's model could do on this machine."""

from ..exporter import PRECISIONS, matmul_ceiling
from .scorer import Scorer


def possible_precisions(scorer: Scorer) -> list[str]:
    """Those that the model, the device and the start token allow."""
    manifest, start = scorer.bundle.manifest, scorer.windowing.first_input
    if manifest.route != "native" or (scorer.from_bundle and manifest.precision == "fp32"):
        return ["fp32"]
    own_start = start is not None and start == manifest.start_token
    return list(PRECISIONS[scorer.device.kind]) if own_start or scorer.device.is_gpu else ["fp32"]


def ceiling(scorer: Scorer, precision: str, threads: int, seconds: float = 1.0) -> float:
    """The tokens a second at which bare products on the CPU would get through the model's weights."""
    return matmul_ceiling(precision, threads, seconds) / scorer.bundle.manifest.matmul_weights
