"""A run folder, opened for reading."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus import KEPT_PREFIX, find_column
from ..errors import InputError, UsageError
from ..store import REPAIR_ADVICE, Part, is_run_folder, read_run, stopped_at_limit
from .run_inputs import Sources

Place = tuple[str, int]  # file, row


class Run:
    """`inputs` is the folder or URL that the inputs have moved to, if they have.

    With `skip_damaged`, the inputs that could not be read to their end are left out, with all their rows.
    """

    def __init__(self, path: str, inputs: str | None = None, skip_damaged: bool = False) -> None:
        self.path = path
        self.manifest, self.parts = read_run(Path(path))
        if not self.parts:
            raise InputError(f"{path} holds no scores yet.")
        # Most bytes of a run with --per-token are in its lists, which nothing here reads.
        self.parts.verify(every_byte=not self.manifest.settings["per_token"])
        failures = self.manifest.failures(self.parts.ledger)
        self.failures = [] if skip_damaged else failures
        self.skipped = [each.file for each in failures] if skip_damaged else []
        for file in self.skipped:
            del self.manifest.inputs[file]
        if not self.manifest.inputs:
            raise InputError(f"No input of {path} could be read to its end.")
        self.settings = self.manifest.settings
        self.complete = self.manifest.is_complete(self.parts.ledger)
        self.schema = next(iter(self.parts)).schema()
        self.sources = Sources(self.manifest, self.parts, inputs)
        self._files_in: defaultdict[Part, list[str]] = defaultdict(list)
        for file in self.manifest.inputs:
            for part in self.parts.holding(file):
                self._files_in[part].append(file)

    @property
    def why_incomplete(self) -> str | None:
        if self.complete:
            return None
        if self.only_damaged:
            count, first = len(self.failures), self.failures[0].file
            return f"{count:,} input(s) could not be read, such as {first}. {REPAIR_ADVICE}"
        if stopped_at_limit(self.settings, self.parts.ledger.totals.documents):
            return "it stopped at --limit. Score again without that"
        return (
            "it is still going, was stopped, or lacks a shard. The score command without --shard finishes it"
        )

    @property
    def only_damaged(self) -> bool:
        """Whether all that keeps the run from being complete is inputs that cannot be read."""
        ledger = self.parts.ledger
        return not self.complete and all(
            ledger.is_finished(name, known.size) or ledger.failure(name, known.size)
            for name, known in self.manifest.inputs.items()
        )

    def column(self, wanted: str) -> str | None:
        """A kept column comes before one of ours of the same name. `input.NAME` is never one of ours."""
        names = self.schema.names
        bare = wanted.removeprefix(KEPT_PREFIX)
        return (
            find_column(KEPT_PREFIX + bare, names)
            or find_column(wanted, names)
            or find_column(bare, ["id", *self.manifest.kept])
        )

    def batches(self, columns: Iterable[str], file: str | None = None) -> Iterator[pa.RecordBatch]:
        """With `file` and `row`."""
        columns = list(dict.fromkeys(["file", "row", *columns]))
        for part in self.parts if file is None else self.parts.holding(file):
            files = pa.array(self._files_in[part] if file is None else [file], pa.string())
            for batch in part.batches(columns):
                yield batch.filter(pc.is_in(batch["file"], files))

    def rows(self, places: Iterable[Place], columns: Sequence[str]) -> dict[Place, dict[str, Any]]:
        return {
            (file, each["row"]): each
            for file, rows in rows_by_file(places).items()
            for batch in self.batches(columns, file)
            for each in batch.filter(pc.is_in(batch["row"], pa.array(rows))).to_pylist()
        }


def rows_by_file(places: Iterable[Place]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for file, row in places:
        found[file].append(row)
    return found


def refuse_inside_run(path: Path) -> None:
    """A run folder opens as one table only while all else in it begins with "_" and is not Parquet."""
    whole = Path(os.path.realpath(path))  # Path.resolve raises RuntimeError for a loop of links.
    for each in (whole, *whole.parents):
        if is_run_folder(each.parent) and (
            not each.name.startswith("_") or each.suffix.lower() == ".parquet"
        ):
            raise UsageError(
                f"{path} is inside a run folder, which would no longer open as one table. "
                "Name a place outside it."
            )
