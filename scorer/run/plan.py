"""Settles what a run is before any row is scored: its inputs, its columns and its drift."""

import logging
from dataclasses import replace

import pyarrow as pa

from ..corpus.documents import KEPT_PREFIX, document_schema, kept_types
from ..corpus.formats.columns import list_names
from ..corpus.inputs.input import Input, map_inputs
from ..corpus.io.errors import UnreadableError
from ..corpus.reader import check_inputs
from ..engine.columns import INPUT_COLUMNS, PER_TOKEN_SCHEMA, SIGNALS_SCHEMA, WINDOWS_SCHEMA
from ..engine.scorer import Scorer
from ..errors import InputError, OutputError
from ..store.folder import RunFolder
from ..store.manifest import RunManifest, StoredInput
from .drift_guard import drift_before_scoring, enforce_drift_limit
from .job import WITHOUT_CHAT, Job
from .resume import InputChanges, check_resume, with_recorded_choices, with_stored_names
from .row_selection import assign_spans

log = logging.getLogger("fastppl")


def begin_or_resume(job: Job, folder: RunFolder) -> tuple[Job, RunManifest]:
    """Starts the run in `folder`, or takes up the one that is there, and claims the job's shard of it."""
    with folder.exclusive() as before:
        changes = InputChanges(new=job.inputs)
        if before:
            job = replace(job, inputs=with_stored_names(job.inputs, before))
            job = replace(job, scorer=with_recorded_choices(job.scorer, before))
            job = replace(job, is_chat=job.is_chat or bool(before.settings["chat_template"]))
            changes = check_resume(job, folder, before)
        folder.claim(job.shard.index, job.shard.count, job.limit)
        manifest = plan_manifest(job, changes, before)
        if changes.dropped:
            # If this is cut short, the inputs still differ from the manifest or from the rows that are left.
            folder.drop(changes.dropped)
            log.info("Dropped the rows of %s.", list_names(changes.dropped))
        if manifest != before:
            folder.write_manifest(manifest)
    return job, manifest


def plan_manifest(job: Job, changes: InputChanges, before: RunManifest | None = None) -> RunManifest:
    """Checks the columns and the drift of the new inputs, and returns the manifest that includes them."""
    new = changes.new
    checked = check_inputs(new, job.reading)
    headers = [header for header in checked if not isinstance(header, UnreadableError)]
    if not headers and not before:
        raise InputError(f"{new[0].location} could not be read: {checked[0]}.")
    kept = kept_types(headers, job.reading, before.kept if before else None)
    stored = dict(before.inputs) if before else {}
    spans = assign_spans([source for source in new if source.name not in stored])
    for source, fingerprint in zip(new, map_inputs(Input.fingerprint, new), strict=True):
        span = spans.get(source.name) or stored[source.name].span
        stored[source.name] = StoredInput(source.format, source.size, fingerprint, "", span, source.stamp)
    inputs = {}
    for source in job.inputs:
        stamp = source.stamp if source.name in changes.verified else stored[source.name].stamp
        inputs[source.name] = replace(stored[source.name], location=source.location, stamp=stamp)
    drift = drift_before_scoring(job, new, before)
    manifest = RunManifest(job.settings, inputs, kept, drift, before.later_drift if before else None)
    enforce_drift_limit(manifest.worst_drift, job.scorer.precision, job.options.max_drift)
    return manifest


def with_chat_settings(job: Job, manifest: RunManifest) -> RunManifest:
    """Returns the manifest with the job's chat template, for a run whose first records did not need one."""
    settings = job.scorer.settings
    own = {name: settings[name] for name in WITHOUT_CHAT}
    if any(manifest.settings[name] not in (None, value) for name, value in own.items()):
        raise OutputError(
            "Another shard has scored conversations under another chat template, or on another date. "
            "Run this shard again, with that shard's model and options."
        )
    return replace(manifest, settings=manifest.settings | own)


def output_schema(manifest: RunManifest, scorer: Scorer) -> pa.Schema:
    """Returns the columns of the rows. A kept column loses its prefix, unless its name is one of ours."""
    labels = [field for field in document_schema(manifest.kept) if field.name not in INPUT_COLUMNS]
    fields = [*labels, *scorer.schema]
    # The optional columns always count as ours, so that no option changes the name of a kept column.
    # Those of --ifd cannot, since stored runs may have kept a column of such a name.
    ours = {field.name for field in (*fields, *PER_TOKEN_SCHEMA, *SIGNALS_SCHEMA, *WINDOWS_SCHEMA)}
    columns = []
    for field in fields:
        bare_name = field.name.removeprefix(KEPT_PREFIX)
        # Some readers of Parquet ignore letter case.
        columns.append(field if bare_name.casefold() in ours else field.with_name(bare_name))
    return pa.schema(columns)
