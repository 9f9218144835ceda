"""Scores as one new CSV, JSON Lines or Parquet file, in input order."""

import csv
import json
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import OutputError
from ..metrics import Totals

SUFFIXES = (".csv", ".jsonl", ".parquet")

log = logging.getLogger("fastppl")


class SingleFile:
    """Rows go to a file beside `path`, which takes its name when the run has finished."""

    earlier = Totals()
    drift: dict[str, Any] | None = None

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        if path.exists():
            raise OutputError(f"{path} already exists. Name a new file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._rows = path, 0
        self._partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
        self._open = ExitStack()
        self._write = self._writer(schema)

    def begin(self, drift: dict[str, Any] | None) -> None:
        self.drift = drift

    def missing(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        return documents

    def append(self, scores: pa.Table) -> None:
        self._write(scores)
        self._rows += len(scores)

    def finish(self, outcome: Mapping[str, Any]) -> None:
        self._open.close()
        if self._path.exists():
            raise OutputError(f"{self._path} appeared during the run, and was left as it is.")
        self._partial.rename(self._path)

    def close(self) -> None:
        self._open.close()
        if not self._rows:
            self._partial.unlink(missing_ok=True)
        elif self._partial.exists():
            log.warning(
                "The %d rows scored are in %s. Only a run folder can be resumed.", self._rows, self._partial
            )

    def _writer(self, schema: pa.Schema) -> Callable[[pa.Table], object]:
        suffix = self._path.suffix.lower()
        if suffix == ".parquet":
            writer = self._open.enter_context(pq.ParquetWriter(self._partial, schema, compression="zstd"))
            return lambda scores: writer.write_table(scores)
        # Excel reads UTF-8 only after a BOM.
        encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
        file = self._open.enter_context(self._partial.open("x", encoding=encoding, newline=""))
        if suffix == ".jsonl":
            return lambda scores: file.writelines(json.dumps(row) + "\n" for row in scores.to_pylist())
        table = csv.writer(file)
        table.writerow(schema.names)
        return lambda scores: table.writerows(map(_cell, row.values()) for row in scores.to_pylist())


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking a user's text for a formula."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )
