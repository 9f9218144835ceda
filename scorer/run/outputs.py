"""Where a job's rows go: a run folder, one file, or nowhere. Both classes have the same methods."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..corpus.checksums import RowFilter, in_bitmap
from ..corpus.inputs.urls import is_url
from ..corpus.io.compression import is_compressed
from ..errors import UsageError
from ..store.claims import ProgressNote
from ..store.folder import RunFolder
from ..store.ledger import CHECKSUM_COLUMNS, Ledger
from ..store.manifest import RunManifest
from ..store.single_file import SUFFIXES, SingleFile
from .edits import edits_during_job
from .feed import Bitmap
from .inputs import Location
from .job import Job
from .plan import begin_or_resume, output_schema, plan_manifest
from .resume import InputChanges

log = logging.getLogger("fastppl")


def output_path(output: Location) -> Path:
    """Returns the path that -o names, or raises an error if nothing may be written there."""
    name = os.fspath(output)
    if is_url(name):
        raise UsageError("-o is a path on a local or mounted file system, not a URL.")
    if is_compressed(name):
        raise UsageError(f"-o {name}: a single file is written uncompressed, as {', '.join(SUFFIXES)}.")
    path = Path(name)
    if is_single_file(path):
        SingleFile.refuse_existing(path)
    else:
        RunFolder.refuse_foreign(path)
    return path


def is_single_file(path: Path) -> bool:
    """Tells whether an output's name is that of a file, and not of a run folder."""
    return path.suffix.lower() in SUFFIXES


class FolderOutput:
    """A run folder. `stack` saves what is finished and lets go of the shard, however the job ends."""

    is_ordered = False

    def __init__(self, job: Job, path: Path, stack: ExitStack) -> None:
        self._folder = stack.enter_context(closing(RunFolder(path)))
        self.job, self.manifest = begin_or_resume(job, self._folder)
        parts = self._folder.parts()
        self.earlier = parts.ledger
        self.saved_rows = parts.saved
        self.note_progress = self._folder.note_progress
        self._schema = output_schema(self.manifest, job.scorer)
        stack.push(self._explain_interruption)
        self._writer = stack.enter_context(closing(self._folder.writer(self._schema, parts)))
        if self.earlier.totals.documents:
            log.info("%s holds %s rows; going on with the rest.", path, f"{self.earlier.totals.documents:,}")

    def add(self, scores: pa.Table) -> None:
        """Takes rows of scores, with their CHECKSUM_COLUMNS."""
        rows = _as_output(scores, self._schema)
        for name in CHECKSUM_COLUMNS:
            rows = rows.append_column(name, scores[name])
        self._writer.add(rows)

    def record(self, ledger: Ledger) -> None:
        """Takes a ledger without rows, which tells how the reading of an input went."""
        self._writer.add(ledger)

    def update_manifest(self, change: Callable[[RunManifest], RunManifest]) -> RunManifest:
        """Changes the manifest as it is now, with whatever other shards have put there."""
        with self._folder.exclusive() as manifest:
            self.manifest = change(manifest or self.manifest)
            self._folder.write_manifest(self.manifest)
        return self.manifest

    def finish(self) -> tuple[RunManifest, Ledger]:
        """Saves the last rows. Returns the state of the whole run, with what other shards have added."""
        self._writer.close()
        parts = self._folder.parts()
        manifest = self._folder.manifest() or self.manifest
        edits = edits_during_job(self.job, manifest, parts.ledger, lambda name: in_bitmap(parts.saved(name)))
        if edits.read_results:
            with closing(self._folder.writer(self._schema, parts)) as writer:
                writer.add(edits)
            parts.ledger.add(edits)
        if manifest.is_complete(parts.ledger):
            parts.verify()
        return manifest, parts.ledger

    def _explain_interruption(self, kind: object, stop: BaseException | None, traceback: object) -> None:
        if stop and not isinstance(stop, Exception):
            stop.add_note(
                f"The finished rows are in {self._folder.path}, and the same command goes on from them."
            )


class FileOutput:
    """One new file in input order or, without a path, only the summary."""

    is_ordered = True

    def __init__(self, job: Job, path: Path | None, stack: ExitStack) -> None:
        self.job = job
        self.manifest = plan_manifest(job, InputChanges(new=job.inputs))
        self.earlier = Ledger()
        self._ledger = Ledger()
        self.record = self._ledger.add
        self._schema = output_schema(self.manifest, job.scorer)
        self._file = stack.enter_context(closing(SingleFile(path, self._schema))) if path else None

    def saved_rows(self, file: str) -> Bitmap:
        """Returns an empty bitmap, since a file is never resumed."""
        return np.zeros(0, np.uint8)

    def note_progress(self, note: ProgressNote) -> None:
        """Drops the note, since only a run folder can be watched."""

    def add(self, scores: pa.Table) -> None:
        """Takes rows of scores, with their CHECKSUM_COLUMNS."""
        self._ledger.add(Ledger.from_scores(scores))
        if self._file:
            self._file.add(_as_output(scores, self._schema))

    def update_manifest(self, change: Callable[[RunManifest], RunManifest]) -> RunManifest:
        """Changes the manifest, which is only held in memory."""
        self.manifest = change(self.manifest)
        return self.manifest

    def finish(self) -> tuple[RunManifest, Ledger]:
        """Gives the file its name, and returns the state of the run."""
        if self._file:
            self._file.finish()
        self._ledger.add(edits_during_job(self.job, self.manifest, self._ledger, self._scored_rows))
        return self.manifest, self._ledger

    def _scored_rows(self, file: str) -> RowFilter:
        portion = self.job.portion(file, self.manifest)
        return lambda rows: self.job.sampled(file, rows[portion.takes(rows)])


def _as_output(scores: pa.Table, schema: pa.Schema) -> pa.Table:
    return scores.drop_columns(CHECKSUM_COLUMNS).rename_columns(schema.names)
