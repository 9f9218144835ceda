"""A run folder, opened for reading."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus.documents import KEPT_PREFIX
from ..corpus.formats.columns import find_column
from ..errors import InputError, UsageError
from ..store.claims import Activity
from ..store.folder import is_run_folder, read_run
from ..store.part_file import Part
from .run_inputs import RunInputs
from .status import status_of

FileRow = tuple[str, int]  # A document is known by its file's name and its row in that file.


class Run:
    """The rows that the run folder at `path` holds when it is opened.

    `inputs` is the folder or URL that the inputs have moved to, if they have. With `skip_damaged`, the inputs
    that could not be read to their end are left out, with all their rows.
    """

    def __init__(self, path: str, inputs: str | None = None, skip_damaged: bool = False) -> None:
        self.path = path
        self._activity = Activity(Path(path))
        self.manifest, self.parts = read_run(Path(path))
        if not self.parts:
            raise InputError(f"{path} holds no scores yet.")
        self.settings = self.manifest.settings
        self.ledger = self.parts.ledger
        # Most bytes of a run with --per-token are in its lists, which nothing here reads in full.
        self.parts.verify(every_byte=not self.settings["per_token"])
        failures = self.manifest.failures(self.ledger)
        self.failures = [] if skip_damaged else failures
        self.skipped = [failure.file for failure in failures] if skip_damaged else []
        for file in self.skipped:
            del self.manifest.inputs[file]
        if not self.manifest.inputs:
            raise InputError(f"No input of {path} could be read to its end.")
        self.complete = self.manifest.is_complete(self.ledger)
        self.schema = next(iter(self.parts)).schema()
        self.inputs = RunInputs(self.manifest, self.parts, inputs)
        self._files_in: defaultdict[Part, list[str]] = defaultdict(list)
        for file in self.manifest.inputs:
            for part in self.parts.holding(file):
                self._files_in[part].append(file)

    @cached_property
    def why_incomplete(self) -> str | None:
        """Why the run is not complete and what to do, worded to follow a colon, or None if it is complete."""
        if self.complete:
            return None
        return status_of(self._activity, self.manifest, self.parts).why_incomplete

    @property
    def lacks_only_damaged(self) -> bool:
        """Whether all that keeps the run from being complete is inputs that cannot be read."""
        return not self.complete and all(
            self.ledger.is_finished(name, stored.size) or self.ledger.failure(name, stored.size)
            for name, stored in self.manifest.inputs.items()
        )

    def column(self, wanted: str) -> str | None:
        """Returns the column that a user means by `wanted`, or None if the run has no such column.

        A kept column comes before a column of scores of the same name. `input.NAME` never means the latter.
        """
        bare = wanted.removeprefix(KEPT_PREFIX)
        return (
            find_column(KEPT_PREFIX + bare, self.schema.names)
            or find_column(wanted, self.schema.names)
            or find_column(bare, ["id", *self.manifest.kept])
        )

    def is_kept(self, column: str) -> bool:
        """Tells whether a column comes from the inputs. It has a metric's name only if the run lacks that."""
        has_own = KEPT_PREFIX + column in self.schema.names
        return column.removeprefix(KEPT_PREFIX) in self.manifest.kept and not has_own

    def batches(self, columns: Iterable[str], file: str | None = None) -> Iterator[pa.RecordBatch]:
        """Yields the columns `file`, `row` and `columns`, for the rows of one input or of all."""
        columns = list(dict.fromkeys(["file", "row", *columns]))
        for part in self.parts if file is None else self.parts.holding(file):
            files = pa.array(self._files_in[part] if file is None else [file], pa.string())
            for batch in part.batches(columns):
                yield batch.filter(pc.is_in(batch["file"], files))

    def look_up(self, documents: Iterable[FileRow], columns: Sequence[str]) -> dict[FileRow, dict[str, Any]]:
        """Returns the columns `file`, `row` and `columns` for a few documents."""
        return {
            (file, document["row"]): document
            for file, rows in rows_by_file(documents).items()
            for batch in self.batches(columns, file)
            for document in batch.filter(pc.is_in(batch["row"], pa.array(rows))).to_pylist()
        }


def rows_by_file(documents: Iterable[FileRow]) -> dict[str, list[int]]:
    """Groups the documents' row numbers by their file."""
    rows = defaultdict(list)
    for file, row in documents:
        rows[file].append(row)
    return rows


def refuse_inside_run(path: Path) -> None:
    """Raises UsageError if an output at `path` would keep a run folder from opening as one table."""
    real_path = Path(os.path.realpath(path))  # Path.resolve raises RuntimeError for a loop of links.
    for entry in (real_path, *real_path.parents):
        is_ignored_by_readers = entry.name.startswith("_") and entry.suffix.lower() != ".parquet"
        if is_run_folder(entry.parent) and not is_ignored_by_readers:
            raise UsageError(
                f"{path} is inside a run folder, which would no longer open as one table. "
                "Name a place outside it."
            )
