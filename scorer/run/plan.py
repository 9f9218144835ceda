"""Settles what a run is before any row is scored: its inputs, its columns and its drift."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from ..corpus import (
    KEPT_PREFIX,
    Input,
    UnreadableError,
    check_inputs,
    document_schema,
    kept_types,
    list_names,
    map_inputs,
    sample_corpus,
)
from ..engine import INPUT_COLUMNS, PER_TOKEN_SCHEMA, SIGNALS_SCHEMA, Scorer
from ..errors import InputError
from ..store import RunFolder, RunManifest, StoredInput, drift_severity
from .drift_guard import SAMPLE_CHARS, enforce, recorded_drift
from .job import Job
from .resume import Admission, admit, as_recorded, with_known_names
from .row_selection import lay_out

# Kept columns give way to these too, so that no option changes their names.
_RESERVED = (*PER_TOKEN_SCHEMA.names, *SIGNALS_SCHEMA.names)

log = logging.getLogger("fastppl")


def join(job: Job, folder: RunFolder) -> tuple[Job, RunManifest]:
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
            log.info("Dropped the rows of %s.", list_names(admission.dropped))
        if manifest != before:
            folder.write_manifest(manifest)
    return job, manifest


def settle(job: Job, admission: Admission, before: RunManifest | None = None) -> RunManifest:
    """Checks the new inputs, and a reduced precision on what it has not been checked on."""
    new = admission.new
    checked = check_inputs(new, job.reading)
    headers = [each for each in checked if not isinstance(each, UnreadableError)]
    if not headers and not before:
        raise InputError(f"{new[0].location} could not be read: {checked[0]}.")
    kept = kept_types(headers, job.reading, before.kept if before else None)
    known = before.inputs if before else {}
    spans = lay_out([each for each in new if each.name not in known])
    known = known | {
        each.name: StoredInput(
            each.format, each.size, sample, each.location, spans.get(each.name) or known[each.name].span
        )
        for each, sample in zip(new, map_inputs(Input.fingerprint, new), strict=True)
    }
    drift = _drift(job, new, before)
    stamps = admission.stamps | {source.name: source.stamp for source in new}
    inputs = {}
    for source in job.inputs:
        entry = known[source.name]
        inputs[source.name] = replace(
            entry, location=source.location, stamp=stamps.get(source.name, entry.stamp)
        )
    manifest = RunManifest(job.settings, inputs, kept, drift, before.later_drift if before else None)
    enforce(recorded_drift(manifest), job.scorer.precision, job.max_drift)
    return manifest


def score_schema(manifest: RunManifest, scorer: Scorer) -> pa.Schema:
    labels = document_schema(manifest.kept)
    fields = [*(each for each in labels if each.name not in INPUT_COLUMNS), *scorer.schema]
    ours = {*_RESERVED, *(each.name for each in fields)}
    # Some readers of Parquet ignore letter case.
    return pa.schema(
        each if (name := each.name.removeprefix(KEPT_PREFIX)).casefold() in ours else each.with_name(name)
        for each in fields
    )


def _drift(job: Job, new: Sequence[Input], before: RunManifest | None) -> dict[str, Any] | None:
    if job.scorer.precision == "fp32":
        return None
    drift = before.drift if before else None
    # A higher limit, like a new file, takes in text that could not be sampled before.
    stands = before and drift and drift["tokens"] and before.settings["limit"] == job.settings["limit"]
    if stands and not new:
        return drift
    log.info("Checking %s against fp32 on a sample of the input.", job.scorer.precision)
    texts = sample_corpus(new, job.reading).texts if stands and job.limit is None else []
    if sum(map(len, texts)) < SAMPLE_CHARS:
        texts = sample_corpus(job.inputs, job.reading, job.records_within_limit).texts
    found = asdict(job.scorer.drift(texts))
    return max(drift or found, found, key=drift_severity)
