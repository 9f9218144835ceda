"""How far a job has come, and how fast.

Tells the user of a long fp32 run, once, what int8 would save.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..engine import Scorer, int8_speedup


@dataclass
class Progress:
    """Of this sitting, from when the model was loaded."""

    seconds: float = 0.0
    tokens: int = 0
    bytes_scored: float = 0.0
    bytes_total: float | None = None  # an estimate until all is read; None while a pipe is open
    bytes_before: float = 0.0  # of earlier sittings

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.tokens else None

    @property
    def share(self) -> float:
        """Of the whole run, or of this shard of it."""
        if not self.bytes_total:
            return 0.0
        return min((self.bytes_before + self.bytes_scored) / (self.bytes_before + self.bytes_total), 1)

    @property
    def seconds_left(self) -> float | None:
        if not self.bytes_total or not self.bytes_scored:
            return None
        return self.seconds * max(self.bytes_total / self.bytes_scored - 1, 0)


class Meter:
    """Sets what the engine has scored against the `total` bytes of text."""

    def __init__(
        self,
        listeners: Sequence[Callable[[Progress], None]] = (),
        total: Callable[[], float | None] = lambda: None,
        before: float = 0.0,
    ) -> None:
        self.progress = Progress(bytes_before=before)
        self._listeners = listeners
        self._total = total
        self._started = 0.0

    def count(self, tokens: int, text_bytes: float) -> None:
        now = time.perf_counter()
        self._started = self._started or now
        self.progress.seconds = now - self._started
        self.progress.tokens += tokens
        self.progress.bytes_scored += text_bytes
        if self._listeners:
            self.progress.bytes_total = self._total()
        for listener in self._listeners:
            listener(self.progress)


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
