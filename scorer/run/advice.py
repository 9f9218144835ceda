"""Tells the user of a long fp32 run, once, what int8 would save."""

import logging

from ..engine import Scorer, int8_speedup
from .progress import Progress

_LONG_SECONDS = 600
_SETTLED_SECONDS = 20  # By then the estimate of the time left is worth acting on.

log = logging.getLogger("fastppl")


class Int8Advice:
    """Listens to a run's progress."""

    def __init__(self, scorer: Scorer) -> None:
        self._speedup = int8_speedup(scorer)

    def __call__(self, progress: Progress) -> None:
        left = progress.seconds_left
        if self._speedup and progress.seconds >= _SETTLED_SECONDS and left and left > _LONG_SECONDS:
            log.info(
                "About %s are left in fp32. A new run with --precision int8 would score the same text in "
                "roughly %s, after a one-time calibration, and would first check its drift on your text.",
                _duration(left),
                _duration(left / self._speedup),
            )
            self._speedup = None


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:,.1f} hours"
