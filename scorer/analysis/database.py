"""A DuckDB database that spills to a temporary folder, and the loading of a run's rows into it.

A row's `key` packs its file's number and its row number into one integer. Users' names never enter a query.
"""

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

from ..arrow_utils import rebatch
from ..errors import OutputError
from ..metrics import UNITS
from .grouping import Grouping
from .run import FileRow, Run

_ROW_BITS = 40
_ROW_MASK = (1 << _ROW_BITS) - 1
_INSERT_BYTES = 4 << 20  # An insert takes some milliseconds however few its rows are.
_SETTINGS: dict[str, Any] = {
    "memory_limit": "900MB",
    "threads": 4,
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


class Database:
    """A connection to DuckDB, and the keys for the rows of the input files `files`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, files: list[str]) -> None:
        self._connection = connection
        self._files = pa.array(files, pa.string())
        self._file_numbers = {name: number for number, name in enumerate(files)}

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Runs a statement, and returns all of its rows."""
        return self._connection.execute(sql, parameters).fetchall()

    def scalar(self, sql: str, *parameters: object) -> Any:
        """Returns the value of a query that gives one row of one column."""
        return self.query(sql, *parameters)[0][0]

    def stream(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Yields a query's rows in batches."""
        yield from self._connection.sql(sql).to_arrow_reader(1 << 16)

    def create_table(self, name: str, batches: Iterable[pa.Table]) -> None:
        """Makes a table of these rows. There must be a batch, which may be empty."""
        for number, batch in enumerate(rebatch(batches, _INSERT_BYTES)):
            self._connection.register("batch", batch)
            self.query(f"insert into {name} from batch" if number else f"create table {name} as from batch")
        self._connection.unregister("batch")

    def encode_keys(self, batch: pa.RecordBatch, renamed: Mapping[str, str] = {}) -> NDArray[np.int64]:
        """Returns the keys for the columns `file` and `row`. A file in `renamed` goes by its other name."""
        files = pc.dictionary_encode(batch["file"])
        numbers = [self._file_numbers[renamed.get(name, name)] for name in files.dictionary.to_pylist()]
        keys: NDArray[np.int64] = np.array(numbers, np.int64)[files.indices.to_numpy()] << _ROW_BITS
        keys |= batch["row"].to_numpy()
        return keys

    def decode_key(self, key: int) -> FileRow:
        """Returns the file and the row that a key stands for."""
        return self._files[key >> _ROW_BITS].as_py(), key & _ROW_MASK

    def decode_keys(self, keys: NDArray[np.int64]) -> tuple[pa.Array, NDArray[np.int64]]:
        """Returns the columns `file` and `row` for these keys."""
        return self._files.take(keys >> _ROW_BITS), keys & _ROW_MASK

    def split_by_file(self, keys: NDArray[np.int64]) -> Iterator[tuple[str, NDArray[np.int64]]]:
        """Yields each file that occurs in the sorted `keys`, with its rows."""
        numbers, starts = np.unique(keys >> _ROW_BITS, return_index=True)
        for number, rows in zip(numbers, np.split(keys & _ROW_MASK, starts)[1:], strict=True):
            yield self._files[int(number)].as_py(), rows


@contextmanager
def open_database(*runs: Run) -> Iterator[Database]:
    """Opens an empty database that has keys for the rows of these runs."""
    with (
        tempfile.TemporaryDirectory(prefix="fastppl-") as folder,
        duckdb.connect(config=_SETTINGS | {"temp_directory": folder}) as connection,
    ):
        connection.execute("set enable_progress_bar = false")
        try:
            yield Database(connection, sorted({name for run in runs for name in run.manifest.inputs}))
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).splitlines()[0]
            raise OutputError(f"{cause} Set TMPDIR to a folder with more room.") from None
        except RuntimeError as error:  # DuckDB wraps what a signal's handler raises.
            raise error.__cause__ or error from None


def load_scores(
    db: Database, run: Run, by: str | None, extra: Mapping[str, str] = {}, renamed: Mapping[str, str] = {}
) -> None:
    """Makes the table `scores`, with the columns key, group_name, status, nll and a size for each of UNITS.

    Without `by`, group_name is "". `extra` maps the names of further columns to the run's columns that fill
    them. `renamed` has the files that go by another name in the database.
    """
    columns = {name: name for name in ("status", "nll", *UNITS)} | dict(extra)
    grouping = None if by is None else Grouping(run, by)
    group_column = grouping.column if grouping else None

    def as_table(batch: pa.RecordBatch) -> pa.Table:
        groups = (
            grouping.names(batch[group_column]) if grouping and group_column else pa.repeat("", len(batch))
        )
        values = {name: batch[column] for name, column in columns.items()}
        return pa.table({"key": db.encode_keys(batch, renamed), "group_name": groups, **values})

    batches = run.batches([*columns.values(), *([group_column] if group_column else [])])
    db.create_table("scores", map(as_table, chain([pa.RecordBatch.from_pylist([], run.schema)], batches)))
    if grouping is None:
        return
    if not group_column and db.scalar("select count(*) from scores"):
        _read_groups_from_inputs(db, run, grouping)
    grouping.check_count(db.scalar("select count(distinct group_name) from scores"))


def _read_groups_from_inputs(db: Database, run: Run, grouping: Grouping) -> None:
    tables = (
        pa.table({"key": db.encode_keys(batch), "group_name": grouping.names(batch["value"])})
        for batch in run.inputs.read_column(grouping.by)
    )
    db.create_table("reread", tables)
    db.query(
        """create or replace table scores as
        select scores.* replace (reread.group_name as group_name) from scores join reread using (key);
        drop table reread"""
    )
