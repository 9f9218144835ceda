"""Settles what a run is before any row is scored: its inputs, its columns and its drift."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa

from ..corpus import (
    KEPT,
    Input,
    Reading,
    Unreadable,
    check_inputs,
    document_schema,
    each_input,
    kept_types,
    survey,
)
from ..engine import PER_TOKEN, SIGNALS, TAKEN, Drift, Scorer
from ..errors import InputError
from ..store import Known, Manifest, RunFolder
from .admission import admit, with_known_names
from .guard import enforce
from .recorded import as_recorded
from .sampling import Sample
from .shards import EVERYWHERE, Portion, Shard, lay_out

# Kept columns give way to these too, so that no option changes their names.
_RESERVED = (*PER_TOKEN.names, *SIGNALS.names)

_SAMPLE_CHARS = 8000  # New files with less text are too little to judge by, and are sampled with the rest.

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class Job:
    scorer: Scorer
    inputs: Sequence[Input]
    reading: Reading
    limit: int | None
    shard: Shard
    sample: Sample
    max_drift: float
    joined: dict[str, Any] | None = None  # how the one input was read, where the protocol made it of many

    @property
    def settings(self) -> dict[str, Any]:
        amount = self.sample.settings | {"limit": self.limit, "joined": self.joined}
        return self.scorer.settings | asdict(self.reading) | amount

    def portion(self, name: str, manifest: Manifest) -> Portion:
        """The rows within a limit lie in the first files, so then every shard takes from every file."""
        return self.shard.portion(name, EVERYWHERE if self.limit else manifest.inputs[name].span)


def join(job: Job, folder: RunFolder) -> tuple[Job, Manifest]:
    """Starts the run in `folder`, or takes up the one that is there, and claims the job's shard of it."""
    with folder.exclusive() as before:
        new = job.inputs
        if before:
            job = replace(job, inputs=with_known_names(job.inputs, before))
            job = replace(job, scorer=as_recorded(job.scorer, before))
            new = admit(
                folder, before, job.settings, job.inputs, lambda name: job.portion(name, before).share > 0
            )
        folder.claim(job.shard.index, job.shard.count, job.limit)
        manifest = settle(job, new, before)
        if manifest != before:
            folder.write_manifest(manifest)
    return job, manifest


def settle(job: Job, new: Sequence[Input], before: Manifest | None = None) -> Manifest:
    """Checks the `new` inputs, and a reduced precision on what it has not been checked on."""
    checked = check_inputs(new, job.reading)
    headers = [each for each in checked if not isinstance(each, Unreadable)]
    if not headers and not before:
        raise InputError(f"{new[0].location} could not be read: {checked[0]}.")
    kept = kept_types(headers, job.reading, before.kept if before else None)
    known = before.inputs if before else {}
    spans = lay_out([each for each in new if each.name not in known])
    known = known | {
        each.name: Known(
            each.format, each.size, sample, each.location, spans.get(each.name) or known[each.name].span
        )
        for each, sample in zip(new, each_input(Input.sample, new), strict=True)
    }
    drift = _drift(job, new, before)
    inputs = {each.name: replace(known[each.name], location=each.location) for each in job.inputs}
    return Manifest(job.settings, inputs, kept, asdict(drift) if drift else None)


def score_schema(manifest: Manifest, scorer: Scorer) -> pa.Schema:
    labels = document_schema(manifest.kept)
    fields = [*(each for each in labels if each.name not in TAKEN), *scorer.schema]
    ours = {*_RESERVED, *(each.name for each in fields)}
    # Some readers of Parquet ignore letter case.
    return pa.schema(
        each if (name := each.name.removeprefix(KEPT)).casefold() in ours else each.with_name(name)
        for each in fields
    )


def _drift(job: Job, new: Sequence[Input], before: Manifest | None) -> Drift | None:
    if job.scorer.precision == "fp32":
        return None
    drift = Drift(**before.drift) if before and before.drift else None
    # A higher limit, like a new file, takes in text that could not be sampled before.
    stands = before and drift and drift.tokens and before.settings["limit"] == job.limit
    if new or not stands:
        log.info("Checking %s against fp32 on a sample of the input.", job.scorer.precision)
        texts = survey(new, job.reading).texts if stands and job.limit is None else []
        if sum(map(len, texts)) < _SAMPLE_CHARS:
            texts = survey(job.inputs, job.reading, job.limit).texts
        found = job.scorer.drift(texts)
        drift = max(drift or found, found, key=lambda each: (each.failed, each.mean_absolute or -1))
    enforce(drift, job.scorer.precision, job.max_drift)
    return drift
