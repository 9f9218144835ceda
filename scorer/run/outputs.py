"""Where a job's rows go: a run folder, one file, or nowhere."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..corpus import is_compressed, is_url
from ..errors import UsageError
from ..store import MARK, SUFFIXES, Ledger, Manifest, RunFolder, SingleFile
from .feed import Bits
from .plan import Job, join, score_schema, settle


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


class Resumable:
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
        self._writer.add(_renamed(scores, self._schema).append_column(MARK, scores[MARK]))

    def tell(self, news: Ledger) -> None:
        self._writer.add(news)

    def finish(self) -> tuple[Manifest, Ledger]:
        """Of the whole run, with the rows and the inputs that other shards have added by now."""
        self._writer.close()
        ledger = self._folder.parts().ledger
        return self._folder.manifest() or self.manifest, ledger


class OneGo:
    """One file, or with no path only the summary."""

    ordered = True

    def __init__(self, job: Job, path: Path | None, stack: ExitStack) -> None:
        self.job, self.manifest = job, settle(job, job.inputs)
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

    def finish(self) -> tuple[Manifest, Ledger]:
        if self._file:
            self._file.finish()
        return self.manifest, self._ledger


def _renamed(scores: pa.Table, schema: pa.Schema) -> pa.Table:
    return scores.drop_columns(MARK).rename_columns(schema.names)
