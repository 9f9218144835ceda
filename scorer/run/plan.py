"""Settles what a run is before any row is scored: its inputs, its columns and its drift."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from ..corpus import (
    KEPT,
    Input,
    Unreadable,
    check_inputs,
    document_schema,
    each_input,
    kept_types,
    listed,
    survey,
)
from ..engine import PER_TOKEN, SIGNALS, TAKEN, Scorer
from ..errors import InputError
from ..store import Known, Manifest, RunFolder, severity
from .drift_guard import SAMPLE_CHARS, enforce, recorded_drift
from .job import Job
from .resume import Admission, admit, as_recorded, with_known_names
from .row_selection import lay_out

# Kept columns give way to these too, so that no option changes their names.
_RESERVED = (*PER_TOKEN.names, *SIGNALS.names)

log = logging.getLogger("fastppl")


def join(job: Job, folder: RunFolder) -> tuple[Job, Manifest]:
    """Starts the run in `folder`, or takes up the one that is there, and claims the job's shard of it."""
    with folder.exclusive() as before:
        admission = Admission(job.inputs)
        if before:
            job = replace(job, inputs=with_known_names(job.inputs, before))
            job = replace(job, scorer=as_recorded(job.scorer, before))
            admission = admit(job, folder, before)
        folder.claim(job.shard.index, job.shard.count, job.limit)
        manifest = settle(job, admission, before)
        if admission.dropped:
            # If this is cut short, the inputs still differ from the manifest or from the rows that are left.
            folder.drop(admission.dropped)
            log.info("Dropped the rows of %s.", listed(admission.dropped))
        if manifest != before:
            folder.write_manifest(manifest)
    return job, manifest


def settle(job: Job, admission: Admission, before: Manifest | None = None) -> Manifest:
    """Checks the new inputs, and a reduced precision on what it has not been checked on."""
    new = admission.new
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
    stamps = admission.stamps | {source.name: source.stamp for source in new}
    inputs = {}
    for source in job.inputs:
        entry = known[source.name]
        inputs[source.name] = replace(
            entry, location=source.location, stamp=stamps.get(source.name, entry.stamp)
        )
    manifest = Manifest(job.settings, inputs, kept, drift, before.later_drift if before else None)
    enforce(recorded_drift(manifest), job.scorer.precision, job.max_drift)
    return manifest


def score_schema(manifest: Manifest, scorer: Scorer) -> pa.Schema:
    labels = document_schema(manifest.kept)
    fields = [*(each for each in labels if each.name not in TAKEN), *scorer.schema]
    ours = {*_RESERVED, *(each.name for each in fields)}
    # Some readers of Parquet ignore letter case.
    return pa.schema(
        each if (name := each.name.removeprefix(KEPT)).casefold() in ours else each.with_name(name)
        for each in fields
    )


def _drift(job: Job, new: Sequence[Input], before: Manifest | None) -> dict[str, Any] | None:
    if job.scorer.precision == "fp32":
        return None
    drift = before.drift if before else None
    # A higher limit, like a new file, takes in text that could not be sampled before.
    stands = before and drift and drift["tokens"] and before.settings["limit"] == job.settings["limit"]
    if stands and not new:
        return drift
    log.info("Checking %s against fp32 on a sample of the input.", job.scorer.precision)
    texts = survey(new, job.reading).texts if stands and job.limit is None else []
    if sum(map(len, texts)) < SAMPLE_CHARS:
        texts = survey(job.inputs, job.reading, job.records_within_limit).texts
    found = asdict(job.scorer.drift(texts))
    return max(drift or found, found, key=severity)
