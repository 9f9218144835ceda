"""The drift guard: a run in int8 or fp16 proves itself on the user's own text, before and while it scores."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from ..conversations import python_texts
from ..corpus.inputs.input import Input
from ..corpus.text_sample import TextSample, sample_corpus
from ..drift import Drift, PooledDrift
from ..errors import DriftError
from ..store.ledger import Ledger
from ..store.manifest import RunManifest, stopped_at_limit
from .feed import Feed
from .job import Job

SAMPLE_CHARS = 8000  # Less text than this is too little to judge by.

_STAGE_IN_CHECKS = 100  # A stage takes this many times as long as the check before it.
_USUAL_CHECK_SECONDS = 10.0
_SAMPLED_SHARE = 0.95  # The samples of the stages must stand for this share of a finished run's rows.

log = logging.getLogger("fastppl")


def enforce_drift_limit(drift: Drift | None, precision: str, max_drift: float) -> None:
    """Raises DriftError if there is a drift, and it is more than `max_drift` allows."""
    objection = drift and drift.objection(precision, max_drift)
    if objection:
        raise DriftError(objection)


def drift_before_scoring(job: Job, new: Sequence[Input], before: RunManifest | None) -> Drift | None:
    """Measures the drift on the text that the run has not yet sampled. Returns the worst that it has seen."""
    if not job.scorer.can_drift:
        return None
    earlier = before.drift if before else None
    # A higher limit, like a new file, takes in text that could not be sampled before.
    still_holds = before and earlier and earlier.tokens and before.settings["limit"] == job.settings["limit"]
    if still_holds and not new:
        return earlier
    log.info("Checking %s against fp32 on a sample of the input.", job.scorer.precision)
    texts = sample_corpus(new, job.reading).texts if still_holds and job.limit is None else []
    if sum(map(len, texts)) < SAMPLE_CHARS:
        texts = sample_corpus(job.inputs, job.reading, job.records_within_limit).texts
    drift = job.scorer.drift(texts)
    return max(earlier or drift, drift, key=Drift.severity)


class DriftGuard:
    """Goes on measuring the drift while a job runs, where the first sample could not span the inputs.

    It divides the feed into stages. After each, the model is free to score a sample of that stage in fp32.
    `update_manifest` applies a change to the run's manifest, and returns the result.
    """

    def __init__(
        self,
        job: Job,
        feed: Feed,
        update_manifest: Callable[[Callable[[RunManifest], RunManifest]], RunManifest],
    ) -> None:
        self._job = job
        self._feed = feed
        self._update_manifest = update_manifest
        self._is_exact = not job.scorer.can_drift
        self._is_last_stage = False
        self._sample = TextSample()
        self._check_seconds = _USUAL_CHECK_SECONDS

    def stages(self) -> Iterator[Iterator[pa.RecordBatch]]:
        """Yields the documents of each stage, which must be used up before the next is asked for."""
        batches = iter(self._feed)
        if self._is_exact:
            yield batches
            return
        while not self._is_last_stage:
            yield self._stage(batches, time.monotonic() + _STAGE_IN_CHECKS * self._check_seconds)

    def check_stage(self) -> None:
        """Pools the last stage's drift into the run's. Too much raises DriftError if more is to be scored."""
        sample = self._sample
        if not self._feed.estimate.exceeds_first_sample or sum(map(len, sample.texts)) < SAMPLE_CHARS:
            return
        started = time.monotonic()
        stage = PooledDrift(self._job.scorer.drift(sample.texts), sample.rows, sample.text_bytes)
        self._check_seconds = time.monotonic() - started
        self._sample = TextSample()
        manifest = self._update_manifest(
            lambda old: replace(old, later_drift=old.later_drift + stage if old.later_drift else stage)
        )
        if not self._is_last_stage:
            enforce_drift_limit(manifest.worst_drift, self._job.scorer.precision, self._job.options.max_drift)

    def check_unsampled(self, manifest: RunManifest, ledger: Ledger) -> None:
        """Samples all of a finished run's text at once, if interruptions have left stages unchecked."""
        job = self._job
        rows = ledger.totals.documents
        is_finished = manifest.is_complete(ledger) or stopped_at_limit(manifest.settings, rows)
        sampled_rows = manifest.later_drift.rows if manifest.later_drift else 0
        if self._is_exact or not is_finished or not self._feed.estimate.exceeds_first_sample:
            return
        if sampled_rows >= _SAMPLED_SHARE * rows or any(source.pipe for source in job.inputs):
            return
        log.info("Checking %s against fp32 on a sample of all that was scored.", job.scorer.precision)
        sample = sample_corpus(job.inputs, job.reading, job.records_within_limit, to_the_end=True)
        text_bytes = (sample.text_bytes or 0) * (job.options.sample or 1)
        whole = PooledDrift(job.scorer.drift(sample.texts), rows, text_bytes)
        self._update_manifest(lambda old: replace(old, later_drift=whole))

    def _stage(self, batches: Iterator[pa.RecordBatch], end: float) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._sample.add(len(batch), partial(python_texts, batch))
            yield batch
            if time.monotonic() >= end and self._feed.estimate.exceeds_first_sample:
                return
        self._is_last_stage = True
