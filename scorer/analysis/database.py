"""A DuckDB database that spills to a temporary folder.

A row's `key` is its file's number and its row in one integer. Users' names never enter a query.

A run's rows as the table `scores` of a workspace, each with its group.
"""

import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..corpus import as_strings
from ..errors import OutputError, UsageError
from ..metrics import UNITS
from .run import Place, Run

_ROW_BITS = 40
_ROW_MASK = (1 << _ROW_BITS) - 1
_INSERT_BYTES = 4 << 20

_SETTINGS: dict[str, Any] = {
    "memory_limit": "900MB",
    "threads": 4,
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


@contextmanager
def workspace(files: Iterable[str]) -> Iterator["Workspace"]:
    with (
        tempfile.TemporaryDirectory(prefix="fastppl-") as folder,
        duckdb.connect(config=_SETTINGS | {"temp_directory": folder}) as connection,
    ):
        connection.execute("set enable_progress_bar = false")
        try:
            yield Workspace(connection, sorted(set(files)))
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).splitlines()[0]
            raise OutputError(f"{cause} Set TMPDIR to a folder with more room.") from None
        except RuntimeError as error:  # DuckDB wraps what a signal's handler raises.
            raise error.__cause__ or error from None


class Workspace:
    def __init__(self, connection: duckdb.DuckDBPyConnection, files: list[str]) -> None:
        self._connection = connection
        self._files = pa.array(files, pa.string())
        self._numbers = {name: number for number, name in enumerate(files)}

    def ask(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """Of a query that gives one row of one column."""
        return self.ask(query, *values)[0][0]

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        reader: Any = self._connection.sql(query).to_arrow_reader(1 << 16)
        yield from reader

    def put(self, table: str, batches: Iterable[pa.Table]) -> None:
        """There must be a batch, which may be empty."""
        for number, batch in enumerate(_gathered(batches)):
            self._connection.register("batch", batch)
            self.ask(f"insert into {table} from batch" if number else f"create table {table} as from batch")
        self._connection.unregister("batch")

    def keys(self, batch: pa.RecordBatch, renamed: Mapping[str, str]) -> NDArray[np.int64]:
        """From the columns `file` and `row`."""
        files = pc.dictionary_encode(batch["file"])
        numbers = [self._numbers[renamed.get(name, name)] for name in files.dictionary.to_pylist()]
        keys: NDArray[np.int64] = np.array(numbers, np.int64)[files.indices.to_numpy()] << _ROW_BITS
        keys |= batch["row"].to_numpy()
        return keys

    def place(self, key: int) -> Place:
        return self._files[key >> _ROW_BITS].as_py(), key & _ROW_MASK

    def places(self, keys: NDArray[np.int64]) -> tuple[pa.Array, NDArray[np.int64]]:
        """The columns `file` and `row`."""
        return self._files.take(keys >> _ROW_BITS), keys & _ROW_MASK

    def by_file(self, keys: NDArray[np.int64]) -> Iterator[tuple[str, NDArray[np.int64]]]:
        """Sorted keys as files, each with its rows."""
        numbers, starts = np.unique(keys >> _ROW_BITS, return_index=True)
        for number, rows in zip(numbers, np.split(keys & _ROW_MASK, starts)[1:], strict=True):
            yield self._files[int(number)].as_py(), rows


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """An insert takes some milliseconds however few its rows are."""
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= _INSERT_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


_NO_VALUE = "(none)"
_MAX_GROUPS = 100_000


def load(
    space: Workspace,
    run: Run,
    by: str | None = None,
    extra: Mapping[str, str] = {},
    renamed: Mapping[str, str] = {},
) -> None:
    """The columns are key, grp, status, the sums, and the run's `extra` ones under the names given.

    Without `by`, grp is "". `renamed` has the files that go by another name in the workspace.
    """
    by_path = by.lower() if by and by.lower() in ("file", "folder") else None
    by_column = None if by is None or by_path else run.column(by)
    columns = {name: name for name in ("status", "nll", *UNITS)} | dict(extra)

    def converted(batch: pa.RecordBatch) -> pa.Table:
        if by_path:
            groups = batch["file"] if by_path == "file" else _folders(batch["file"])
        else:
            groups = _group_names(batch[by_column]) if by_column else pa.repeat("", len(batch))
        own = {name: batch[column] for name, column in columns.items()}
        return pa.table({"key": space.keys(batch, renamed), "grp": groups, **own})

    batches = run.batches([*columns.values(), *([by_column] if by_column else [])])
    space.put("scores", map(converted, chain([pa.RecordBatch.from_pylist([], run.schema)], batches)))
    if by is None:
        return
    if not by_path and not by_column and space.value("select count(*) from scores"):
        _group_from_inputs(space, run, by, renamed)
    if space.value("select count(distinct grp) from scores") > _MAX_GROUPS:
        raise UsageError(f"--by {by} makes more than the limit of {_MAX_GROUPS:,} groups.")


def _group_from_inputs(space: Workspace, run: Run, by: str, renamed: Mapping[str, str]) -> None:
    tables = (
        pa.table({"key": space.keys(batch, renamed), "grp": _group_names(batch["value"])})
        for batch in run.sources.column(by)
    )
    space.put("reread", tables)
    space.ask(
        """create or replace table scores as
        select s.* replace (r.grp as grp) from scores s join reread r using (key);
        drop table reread"""
    )


def _group_names(column: pa.Array) -> pa.Array:
    """An empty string is no value either: it is how CSV writes a null."""
    names = as_strings(column).fill_null("")
    return pc.if_else(pc.equal(names, ""), _NO_VALUE, names)


def _folders(files: pa.Array) -> pa.Array:
    files = pc.dictionary_encode(files)
    folders = [posixpath.dirname(each) or "." for each in files.dictionary.to_pylist()]
    return pa.array(folders, pa.string()).take(files.indices)
