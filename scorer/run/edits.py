"""Finds inputs that have been edited since their rows were scored, by reading those rows again."""

import logging
import shlex
from collections.abc import Callable, Sequence

from ..corpus.checksums import ChecksumTotals, RowFilter, reread, was_touched
from ..corpus.documents import document_schema
from ..corpus.inputs.input import Input
from ..corpus.io.errors import UnreadableError
from ..errors import InputError
from ..store.ledger import Ledger, ReadResult
from ..store.manifest import RunManifest
from .job import Job

_NOTICEABLE_BYTES = 100 << 20  # Reading less than this again is over too soon for a message.

log = logging.getLogger("fastppl")


def drop_advice(name: str) -> str:
    """Returns how to get rid of an input's doubtful rows, as a sentence without its full stop."""
    return f"Once it is mended or removed, --drop-rows {shlex.quote(name)} takes its rows out of a run folder"


def edited_inputs(
    suspects: Sequence[Input],
    job: Job,
    manifest: RunManifest,
    ledger: Ledger,
    scored: Callable[[str], RowFilter],
) -> list[Input]:
    """Returns those of `suspects` whose scored records are no longer the ones that `ledger` describes.

    `scored` gives, for an input's name, the filter for its rows that were scored.
    """
    schema = document_schema(manifest.kept)
    suspects = [source for source in suspects if ledger.rows[source.name]]
    if sum(source.size for source in suspects) > _NOTICEABLE_BYTES:
        log.info("Checking that %d input(s) still hold the records that were scored.", len(suspects))

    def is_edited(source: Input) -> bool:
        sums = ChecksumTotals()
        batches = reread(source, job.reading, schema, scored(source.name), ledger.rows[source.name])
        try:
            for documents in batches:
                sums.add(documents)
        except UnreadableError:
            _require_readable_bytes(source)
        return not ledger.matches(source.name, sums.rows, sums.texts, sums.labels)

    return list(filter(is_edited, suspects))


def edits_during_job(
    job: Job, manifest: RunManifest, ledger: Ledger, scored: Callable[[str], RowFilter]
) -> Ledger:
    """Returns a ledger that marks as corrupt each input that was edited while the job ran."""
    edits = Ledger()
    own = (source for source in job.inputs if job.portion(source.name, manifest).share)
    touched = [source for source in own if was_touched(source) and not ledger.corruption(source.name)]
    for source in edited_inputs(touched, job, manifest, ledger, scored):
        cause = f"it was edited during the run, so its rows may be wrong. {drop_advice(source.name)}"
        result = ReadResult(source.size, 0, ledger.rows[source.name], cause, is_corrupt=True)
        edits.read_results[source.name].add(result)
    return edits


def _require_readable_bytes(source: Input) -> None:
    """Raises InputError if it is the disk or the network that fails, which says nothing of the content."""
    try:
        with source.open(whole=True) as file:
            while file.read(1 << 20):
                pass
    except Exception as error:  # Each file system has error classes of its own.
        raise InputError(f"{source.location} could not be read: {error}") from None
