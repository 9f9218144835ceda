"""Where a job's rows go: a run folder, one file, or nowhere."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..corpus import RowFilter, in_bitmap, is_compressed, is_url, was_touched
from ..errors import UsageError
from ..store import CHECKSUM_COLUMNS, SUFFIXES, Ledger, ReadResult, RunFolder, RunManifest, SingleFile
from .edits import drop_advice, edited
from .feed import Bits
from .job import Job
from .plan import join, score_schema, settle
from .resume import Admission


def output_path(output: str) -> Path:
    if is_url(output):
        raise UsageError("-o is a path on a local or mounted file system, not a URL.")
    if is_compressed(output):
        raise UsageError(f"-o {output}: a single file is written uncompressed, as {', '.join(SUFFIXES)}.")
    if is_single_file(path := Path(output)):
        SingleFile.refuse_existing(path)
    else:
        RunFolder.refuse_foreign(path)
    return path


def is_single_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class FolderOutput:
    """A run folder. `stack` saves what is finished and lets go of the shard, however the job ends."""

    ordered = False

    def __init__(self, job: Job, path: Path, stack: ExitStack) -> None:
        self._folder = stack.enter_context(closing(RunFolder(path)))
        self.job, self.manifest = join(job, self._folder)
        parts = self._folder.parts()
        self.earlier, self.saved = parts.ledger, parts.saved
        self._schema = score_schema(self.manifest, job.scorer)
        stack.push(self._note)
        self._writer = stack.enter_context(closing(self._folder.writer(self._schema, parts)))

    def _note(self, kind: object, stop: BaseException | None, traceback: object) -> None:
        if stop and not isinstance(stop, Exception):
            stop.add_note(
                f"The finished rows are in {self._folder.path}, and the same command goes on from them."
            )

    def add(self, scores: pa.Table) -> None:
        rows = _renamed(scores, self._schema)
        for mark in CHECKSUM_COLUMNS:
            rows = rows.append_column(mark, scores[mark])
        self._writer.add(rows)

    def tell(self, news: Ledger) -> None:
        self._writer.add(news)

    def update(self, change: Callable[[RunManifest], RunManifest]) -> RunManifest:
        """Changes the manifest as it is now, with whatever other shards have put there."""
        with self._folder.exclusive() as manifest:
            self.manifest = change(manifest or self.manifest)
            self._folder.write_manifest(self.manifest)
        return self.manifest

    def finish(self) -> tuple[RunManifest, Ledger]:
        """Of the whole run, with the rows and the inputs that other shards have added by now."""
        self._writer.close()
        parts = self._folder.parts()
        manifest = self._folder.manifest() or self.manifest
        news = _edits(self.job, manifest, parts.ledger, lambda name: in_bitmap(parts.saved(name)))
        if news.endings:
            with closing(self._folder.writer(self._schema, parts)) as writer:
                writer.add(news)
            parts.ledger.add(news)
        if manifest.is_complete(parts.ledger):
            parts.verify()
        return manifest, parts.ledger


class FileOutput:
    """One file, or with no path only the summary."""

    ordered = True

    def __init__(self, job: Job, path: Path | None, stack: ExitStack) -> None:
        self.job, self.manifest = job, settle(job, Admission(job.inputs))
        self.earlier, self._ledger = Ledger(), Ledger()
        self._schema = score_schema(self.manifest, job.scorer)
        self._file = stack.enter_context(closing(SingleFile(path, self._schema))) if path else None

    def saved(self, file: str) -> Bits:
        return np.zeros(0, np.uint8)

    def add(self, scores: pa.Table) -> None:
        self._ledger.add(Ledger.of(scores))
        if self._file:
            self._file.add(_renamed(scores, self._schema))

    def tell(self, news: Ledger) -> None:
        self._ledger.add(news)

    def update(self, change: Callable[[RunManifest], RunManifest]) -> RunManifest:
        self.manifest = change(self.manifest)
        return self.manifest

    def finish(self) -> tuple[RunManifest, Ledger]:
        if self._file:
            self._file.finish()
        self._ledger.add(_edits(self.job, self.manifest, self._ledger, self._scored))
        return self.manifest, self._ledger

    def _scored(self, file: str) -> RowFilter:
        portion = self.job.portion(file, self.manifest)
        return lambda rows: self.job.sample.among(file, rows[portion.takes(rows)])


def _edits(job: Job, manifest: RunManifest, ledger: Ledger, scored: Callable[[str], RowFilter]) -> Ledger:
    """Returns the news that the rows of each input that was edited during the job are in doubt."""
    news = Ledger()
    own = (source for source in job.inputs if job.portion(source.name, manifest).share)
    touched = [source for source in own if was_touched(source) and not ledger.garbled(source.name)]
    for source in edited(touched, job.reading, manifest, ledger, scored):
        cause = f"it was edited during the run, so its rows may be wrong. {drop_advice(source.name)}"
        news.endings[source.name].add(
            ReadResult(source.size, 0, ledger.rows[source.name], cause, garbled=True)
        )
    return news


def _renamed(scores: pa.Table, schema: pa.Schema) -> pa.Table:
    return scores.drop_columns(CHECKSUM_COLUMNS).rename_columns(schema.names)
