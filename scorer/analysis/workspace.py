"""A DuckDB database that spills to a temporary folder, and runs as tables in it.

A row's `key` is its file's number and its row in one integer. Users' names never enter a query.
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

from ..corpus import as_strings
from ..errors import OutputError, UsageError
from ..metrics import UNITS
from .runs import Place, Run

ROW_BITS = 40
NO_VALUE = "(none)"
MAX_GROUPS = 100_000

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
            raise OutputError(
                f"{str(error).splitlines()[0]} Set TMPDIR to a folder with more room."
            ) from None
        except RuntimeError as error:  # DuckDB wraps what a signal's handler raises.
            raise error.__cause__ or error from None


class Workspace:
    def __init__(self, connection: duckdb.DuckDBPyConnection, files: list[str]) -> None:
        self._connection, self.files = connection, files
        self._numbers = {name: number for number, name in enumerate(files)}

    def ask(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, values).fetchall()

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        reader: Any = self._connection.sql(query).to_arrow_reader(1 << 16)
        yield from reader

    def place(self, key: int) -> Place:
        return self.files[key >> ROW_BITS], key & (1 << ROW_BITS) - 1

    def put(self, table: str, batches: Iterable[pa.Table]) -> None:
        """There must be a batch, which may be empty."""
        for number, batch in enumerate(batches):
            self._connection.register("batch", batch)
            self.ask(f"insert into {table} from batch" if number else f"create table {table} as from batch")
        self._connection.unregister("batch")

    def load(
        self,
        table: str,
        run: Run,
        by: str | None = None,
        extra: Mapping[str, str] = {},
        names: Mapping[str, str] = {},
    ) -> None:
        """A table of key, grp, status, the sums, and the run's `extra` columns under the names given.

        `names` has the files that go by another name in the workspace.
        """
        is_path = by is not None and by.lower() in ("file", "folder")
        kept = None if by is None or is_path else run.column(by)
        own = {name: name for name in ("status", "nll", *UNITS)} | dict(extra)

        def keys(batch: pa.RecordBatch) -> tuple[np.ndarray, pa.DictionaryArray]:
            files = pc.dictionary_encode(batch["file"])
            numbers = np.array(
                [self._numbers[names.get(each, each)] for each in files.dictionary.to_pylist()], np.int64
            )
            return numbers[files.indices.to_numpy()] << ROW_BITS | batch["row"].to_numpy(), files

        def converted(batch: pa.RecordBatch) -> pa.Table:
            key, files = keys(batch)
            groups = as_strings(batch[kept]).fill_null(NO_VALUE) if kept else pa.repeat("", len(batch))
            if is_path:
                paths = files.dictionary.to_pylist()
                labels = (
                    paths if str(by).lower() == "file" else [posixpath.dirname(each) or "." for each in paths]
                )
                groups = pa.array(labels, pa.string()).take(files.indices)
            return pa.table(
                {"key": key, "grp": groups} | {name: batch[column] for name, column in own.items()}
            )

        empty = pa.RecordBatch.from_pylist([], run.schema)
        batches = run.batches([*own.values(), *filter(None, [kept])])
        self.put(table, map(converted, chain([empty], batches)))
        if by is not None and not is_path and not kept and run.parts.ledger.totals.documents:
            values = (
                pa.table({"key": keys(each)[0], "grp": each["value"]}) for each in run.sources.column(by)
            )
            self.put("reread", values)
            self.ask(
                f"""create or replace table {table} as
                select s.* replace (coalesce(r.grp, '{NO_VALUE}') as grp)
                from {table} s left join reread r using (key); drop table reread"""
            )
        if by is not None and self.ask(f"select count(distinct grp) from {table}")[0][0] > MAX_GROUPS:
            raise UsageError(f"--by {by} makes more than the limit of {MAX_GROUPS:,} groups.")
