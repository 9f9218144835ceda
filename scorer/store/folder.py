"""The run folder: `_run.json`, and Parquet parts that each know their rows and their totals."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from ..errors import OutputError
from ..metrics import Totals

FORMAT_VERSION = 1
PART_SECONDS = 30.0

_MANIFEST, _LOCK, _STAGING = "_run.json", "_lock", "_writing"
_PART_KEY = b"fastppl"
# A model may move or be renamed between two sittings, and the limit may be raised.
_MAY_CHANGE = ("model", "revision", "limit")


def is_run_folder(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file()


class RunFolder:
    """Starts a run in `folder`, or takes up the one that is there if it is the same job."""

    def __init__(
        self, folder: Path, schema: pa.Schema, settings: Mapping[str, Any], inputs: Mapping[str, Any]
    ) -> None:
        self._folder, self._schema = folder, schema
        self._manifest = {"format_version": FORMAT_VERSION, "settings": settings, "inputs": inputs}
        self._held: list[pa.Table] = []
        self._saved_at = time.monotonic()
        self._done: defaultdict[str, list[list[int]]] = defaultdict(list)
        self._next_part = 0
        self.earlier = Totals()
        self.drift: dict[str, Any] | None = None  # as measured when the run began

        if folder.exists() and not is_run_folder(folder) and not _is_unused(folder):
            raise OutputError(f"{folder} exists and is not a run folder. Name a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / _LOCK, blocking=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise OutputError(
                f"Another fastppl is writing to {folder}. Wait for it, or name another folder."
            ) from None
        try:
            if is_run_folder(folder):
                self._take_up()
        except BaseException:
            self._lock.release()
            raise

    def begin(self, drift: dict[str, Any] | None) -> None:
        self.drift = drift
        self._write_manifest({"complete": False, "failed_files": []})

    def missing(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        """Those of one file's documents that have no row yet."""
        if not (ranges := self._done.get(documents["file"][0].as_py())):
            return documents
        # A row lies in one of the sorted, disjoint ranges if an odd number of their ends are at or below it.
        return documents.filter(
            np.searchsorted(np.ravel(ranges), documents["row"].to_numpy(), "right") % 2 == 0
        )

    def append(self, scores: pa.Table) -> None:
        self._held.append(scores)
        if time.monotonic() - self._saved_at >= PART_SECONDS:
            self._save_part()

    def finish(self, outcome: Mapping[str, Any]) -> None:
        if self._held or not self._next_part:  # A run of no rows still opens as a table.
            self._save_part()
        self._write_manifest(outcome)

    def close(self) -> None:
        try:
            if self._held:
                self._save_part()
        finally:
            self._lock.release()

    def _take_up(self) -> None:
        self._take_up_manifest()
        for path in sorted(self._folder.glob("part-" + "[0-9]" * 6 + ".parquet")):
            try:
                note = json.loads(pq.read_metadata(path).metadata[_PART_KEY])
            except (ValueError, KeyError, TypeError, OSError):
                raise OutputError(
                    f"{path} is damaged. Move it away, and its rows will be scored again."
                ) from None
            self.earlier += Totals.from_state(note["totals"])
            for file, start, end in note["rows"]:
                self._done[file].append([start, end])
            self._next_part = int(path.stem.removeprefix("part-")) + 1
        for file, ranges in self._done.items():
            ranges.sort()
            if (np.diff(np.ravel(ranges)) < 0).any():
                raise OutputError(
                    f"Two parts in {self._folder} hold the same rows of {file}. Remove the copy."
                )

    def _take_up_manifest(self) -> None:
        """Refuses another job than this one."""
        path = self._folder / _MANIFEST
        try:
            found = json.loads(path.read_bytes())
            if (version := found["format_version"]) != FORMAT_VERSION:
                raise OutputError(f"{self._folder} is a run of format {version}; upgrade fastppl to open it.")
            before, files = dict(found["settings"]), dict(found["inputs"])
        except (ValueError, KeyError, TypeError):
            raise OutputError(f"{path} is damaged, or not fastppl's. Name another folder.") from None
        now, inputs = (json.loads(json.dumps(self._manifest[part])) for part in ("settings", "inputs"))
        changes = [
            f"the {key.removesuffix('_fingerprint')} is another"
            if key.endswith("_fingerprint")
            else f"{key} was {before.get(key)} and is now {value}"
            for key, value in now.items()
            if key not in _MAY_CHANGE and before.get(key) != value
        ]
        if now["limit"] is not None and now["limit"] < (before.get("limit") or np.inf):
            changes.append(f"limit was {before.get('limit') or 'unset'}, and may only be raised")
        for name in sorted(files | inputs):
            if files.get(name) != inputs.get(name):
                how = "is new" if name not in files else "is gone" if name not in inputs else "has changed"
                changes.append(f"the input {name} {how}")
        if changes:
            raise OutputError(
                f"{self._folder} holds another run: {'; '.join(changes[:5])}. Name a new folder."
            )
        if now["limit"] == before.get("limit"):  # A higher limit takes in text that was not sampled.
            self.drift = found.get("drift")

    def _save_part(self) -> None:
        # Let go of first: an interruption may then cost this part, but can never write it twice.
        held, self._held = self._held, []
        table = pa.concat_tables([self._schema.empty_table(), *held])
        note = json.dumps({"totals": Totals.from_table(table).state(), "rows": _row_ranges(table)})

        def write(file: BinaryIO) -> None:
            with pq.ParquetWriter(file, table.schema, compression="zstd") as writer:
                writer.write_table(table)
                writer.add_key_value_metadata({_PART_KEY: note})

        self._next_part += 1
        self._publish(f"part-{self._next_part - 1:06d}.parquet", write)
        self._saved_at = time.monotonic()

    def _write_manifest(self, outcome: Mapping[str, Any]) -> None:
        content = json.dumps({**self._manifest, "drift": self.drift, **outcome}, indent=2).encode() + b"\n"
        self._publish(_MANIFEST, lambda file: file.write(content))

    def _publish(self, name: str, write: Callable[[BinaryIO], object]) -> None:
        try:
            with (self._folder / _STAGING).open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            (self._folder / _STAGING).replace(self._folder / name)
        except OSError as error:
            raise OutputError(
                f"Could not write to {self._folder}: {error.strerror or error}. "
                "The rows saved there are whole, and the same command will go on from them."
            ) from None


def _is_unused(folder: Path) -> bool:
    return folder.is_dir() and {path.name for path in folder.iterdir()} <= {_LOCK, _STAGING}


def _row_ranges(table: pa.Table) -> list[tuple[str, int, int]]:
    """The table's rows as (file, first, one past the last)."""
    if not len(table):
        return []
    files, rows = table["file"], table["row"].to_numpy()
    breaks = np.flatnonzero(pc.not_equal(files[1:], files[:-1]).to_numpy() | (np.diff(rows) != 1)) + 1
    return [
        (files[start].as_py(), int(rows[start]), int(rows[end - 1]) + 1)
        for start, end in zip([0, *breaks], [*breaks, len(rows)], strict=True)
    ]
