"""A run at a reduced precision first proves itself on the user's own text.

Goes on measuring the drift while a job runs, where the first sample could not span the inputs.
"""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from ..corpus import SAMPLE_PLACES, TextSample, sample_corpus
from ..engine import Drift
from ..errors import DriftError, UsageError
from ..store import Ledger, RunManifest, stopped_at_limit
from .feed import Feed
from .job import Job

MAX_DRIFT = 0.01
SAMPLE_CHARS = 8000  # Less text is too little to judge by.


def check_limit(max_drift: float) -> None:
    if not max_drift >= 0:
        raise UsageError(f"--max-drift is {max_drift}; give a fraction, such as 0.01 for 1%.")


def recorded_drift(manifest: RunManifest) -> Drift | None:
    figures = manifest.worst_drift
    return Drift(**figures) if figures else None


def enforce(drift: Drift | None, precision: str, max_drift: float) -> None:
    if words := objection(drift, precision, max_drift):
        raise DriftError(words)


def objection(drift: Drift | None, precision: str, max_drift: float) -> str | None:
    if drift is None:
        return None
    if drift.failed:
        return (
            f"{precision} gives no score for {drift.failed} sampled documents that fp32 scores. "
            "Use --precision fp32."
        )
    if drift.mean_absolute is not None and drift.mean_absolute > max_drift:
        return (
            f"{precision} changes the cross-entropy of documents by {drift.mean_absolute:.2%} on average, "
            f"in {drift.tokens:,} tokens of this input. That is over --max-drift {max_drift:g} "
            f"({max_drift:.2%}). Use --precision fp32, or raise --max-drift if such an error is acceptable."
        )
    return None


_LEG_IN_CHECKS = 100  # A leg takes this many times as long as the check before it.
_USUAL_CHECK_SECONDS = 10.0
_SAMPLED_SHARE = 0.95  # The samples of the legs must stand for this share of a finished run's rows.

log = logging.getLogger("fastppl")


class RunningGuard:
    """Divides a feed into legs. After each, the model is free to score a sample of that leg in fp32.

    `update` applies a change to the run's manifest, and returns the result.
    """

    def __init__(
        self, job: Job, feed: Feed, update: Callable[[Callable[[RunManifest], RunManifest]], RunManifest]
    ) -> None:
        self._job = job
        self._feed = feed
        self._update = update
        self._is_exact = job.scorer.precision == "fp32"
        self._is_last_leg = False
        self._sample = TextSample(SAMPLE_PLACES)
        self._check_seconds = _USUAL_CHECK_SECONDS

    def legs(self) -> Iterator[Iterator[pa.RecordBatch]]:
        """Each leg must be used up before the next is asked for."""
        batches = iter(self._feed)
        if self._is_exact:
            yield batches
            return
        while not self._is_last_leg:
            yield self._leg(batches, time.monotonic() + _LEG_IN_CHECKS * self._check_seconds)

    def check_leg(self) -> None:
        """Pools the last leg's drift into the run's. Too much raises DriftError, if more is to be scored."""
        sample = self._sample
        if not self._feed.is_past_survey or sum(map(len, sample.texts)) < SAMPLE_CHARS:
            return
        started = time.monotonic()
        drift = self._job.scorer.drift(sample.texts)
        self._check_seconds = time.monotonic() - started
        self._sample = TextSample(SAMPLE_PLACES)
        leg = _entry(drift, sample.rows, sample.text_bytes)
        manifest = self._update(lambda old: replace(old, later_drift=_pooled(old.later_drift, leg)))
        if not self._is_last_leg:
            enforce(recorded_drift(manifest), self._job.scorer.precision, self._job.max_drift)

    def check_unsampled(self, manifest: RunManifest, ledger: Ledger) -> None:
        """Samples all of a finished run's text at once, if interruptions have left legs unchecked."""
        job = self._job
        rows = ledger.totals.documents
        is_finished = manifest.is_complete(ledger) or stopped_at_limit(manifest.settings, rows)
        sampled_rows = manifest.later_drift["rows"] if manifest.later_drift else 0
        if self._is_exact or not is_finished or not self._feed.is_past_survey:
            return
        if sampled_rows >= _SAMPLED_SHARE * rows or any(source.pipe for source in job.inputs):
            return
        log.info("Checking %s against fp32 on a sample of all that was scored.", job.scorer.precision)
        found = sample_corpus(job.inputs, job.reading, job.records_within_limit, to_the_end=True)
        text_bytes = (found.text_bytes or 0) * (job.sample.fraction or 1)
        whole = _entry(job.scorer.drift(found.texts), rows, text_bytes)
        self._update(lambda old: replace(old, later_drift=whole))

    def _leg(self, batches: Iterator[pa.RecordBatch], end: float) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._sample.add(len(batch), batch["text"].to_pylist)
            yield batch
            if time.monotonic() >= end and self._feed.is_past_survey:
                return
        self._is_last_leg = True


def _entry(drift: Drift, rows: int, text_bytes: float) -> dict[str, Any]:
    """Returns a drift in the form of `RunManifest.later_drift`."""
    return {"drift": asdict(drift), "rows": rows, "text_bytes": text_bytes if drift.tokens else 0}


def _pooled(first: dict[str, Any] | None, second: dict[str, Any]) -> dict[str, Any]:
    """Adds up two entries. Their relative changes are averaged by the text that each stands for."""
    if first is None:
        return second
    entries = first, second
    text_bytes = first["text_bytes"] + second["text_bytes"]
    figures = {
        name: sum(entry["drift"][name] for entry in entries) for name in ("documents", "tokens", "failed")
    }
    for name in ("signed", "mean_absolute"):
        weighted = sum((entry["drift"][name] or 0) * entry["text_bytes"] for entry in entries)
        figures[name] = weighted / text_bytes if text_bytes else None
    return _entry(Drift(**figures), first["rows"] + second["rows"], text_bytes)
