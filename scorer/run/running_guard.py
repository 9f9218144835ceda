"""Goes on measuring the drift while a job runs, where the first sample could not span the inputs."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from ..corpus import PLACES, TextSample
from ..engine import Drift, Scorer
from .feed import Feed

# A leg takes at least this many times as long as a check, and as long as all earlier legs together.
_LEG_IN_CHECKS = 100
_USUAL_CHECK_SECONDS = 10.0


class RunningGuard:
    """Divides a feed into legs. After each, the model is free to score a sample of that leg in fp32."""

    def __init__(self, scorer: Scorer, feed: Feed) -> None:
        self.is_last_leg = False
        self._scorer = scorer
        self._feed = feed
        self._sample = TextSample(PLACES)
        self._started = time.monotonic()
        self._check_seconds = _USUAL_CHECK_SECONDS
        self._checks: list[tuple[Drift, float]] = []  # each with the bytes of text that it stands for

    def legs(self) -> Iterator[Iterator[pa.RecordBatch]]:
        """Each leg must be used up before the next is asked for."""
        batches = iter(self._feed)
        if self._scorer.precision == "fp32":
            self.is_last_leg = True
            yield batches
        while not self.is_last_leg:
            now = time.monotonic()
            yield self._leg(batches, now + max(_LEG_IN_CHECKS * self._check_seconds, now - self._started))

    def check(self) -> Drift | None:
        """Returns the drift of all the legs so far, or None if the last one gave nothing new to measure."""
        texts = self._sample.texts
        if not texts or not self._feed.is_past_survey:
            return None
        started = time.monotonic()
        self._checks.append((self._scorer.drift(texts), self._sample.text_bytes))
        self._check_seconds = time.monotonic() - started
        self._sample = TextSample(PLACES)
        return _pooled(self._checks)

    def _leg(self, batches: Iterator[pa.RecordBatch], end: float) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._sample.add(len(batch), batch["text"].to_pylist)
            yield batch
            if time.monotonic() >= end and self._feed.is_past_survey:
                return
        self.is_last_leg = True


def _pooled(checks: list[tuple[Drift, float]]) -> Drift:
    measured = [(drift, weight) for drift, weight in checks if drift.tokens]

    def average(figure: Callable[[Drift], float | None]) -> float | None:
        if not measured:
            return None
        values = [figure(drift) or 0.0 for drift, _ in measured]
        return float(np.average(values, weights=[weight for _, weight in measured]))

    return Drift(
        signed=average(lambda drift: drift.signed),
        mean_absolute=average(lambda drift: drift.mean_absolute),
        documents=sum(drift.documents for drift, _ in checks),
        tokens=sum(drift.tokens for drift, _ in checks),
        failed=sum(drift.failed for drift, _ in checks),
    )
