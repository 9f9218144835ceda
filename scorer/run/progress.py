"""How far a job has come, and how fast."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Progress:
    """Of this sitting, from when the model was loaded."""

    seconds: float = 0.0
    tokens: int = 0
    bytes_scored: float = 0.0
    bytes_total: float | None = None  # an estimate until all is read; None while a pipe is open

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.tokens else None

    @property
    def share(self) -> float:
        return min(self.bytes_scored / self.bytes_total, 1) if self.bytes_total else 0.0

    @property
    def seconds_left(self) -> float | None:
        return self.seconds * (1 / self.share - 1) if self.share else None


class Meter:
    """Sets what the engine has scored against the `total` bytes of text."""

    def __init__(
        self,
        listener: Callable[[Progress], None] | None = None,
        total: Callable[[], float | None] = lambda: None,
    ) -> None:
        self.progress = Progress()
        self._listener, self._total = listener, total
        self._started = 0.0

    def count(self, tokens: int, text_bytes: float) -> None:
        now = time.perf_counter()
        self._started = self._started or now
        self.progress.seconds = now - self._started
        self.progress.tokens += tokens
        self.progress.bytes_scored += text_bytes
        if self._listener:
            self.progress.bytes_total = self._total()
            self._listener(self.progress)
