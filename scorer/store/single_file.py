"""Scores as one new CSV, JSON Lines or Parquet file, in input order."""

import csv
import json
import logging
import math
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..arrow_utils import TableBuffer, map_leaves, times_as_strings
from ..errors import OutputError
from .atomic import publish

SUFFIXES = (".csv", ".jsonl", ".parquet")

_GROUP_BYTES = 4 << 20
_FORMULA = re.compile(r"^(?=\s*[=+@-])|(?<=;)(?=[=+@-])")

log = logging.getLogger("fastppl")


class SingleFile:
    """Rows go to a file beside `path`, which takes its name when the run has finished."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.refuse_existing(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._rows = 0
        self._partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
        self._unwritten = TableBuffer(_GROUP_BYTES)
        self._open = ExitStack()
        self._write = self._writer(schema)
        self._open.callback(self._flush)

    @staticmethod
    def refuse_existing(path: Path) -> None:
        """Raises OutputError if anything is at the path, since no file is ever overwritten."""
        if os.path.lexists(path):
            raise OutputError(f"{path} already exists. Name a new file.")

    def add(self, scores: pa.Table) -> None:
        """Takes the next rows."""
        self._rows += len(scores)
        if self._unwritten.add(scores):
            self._flush()

    def finish(self) -> None:
        """Writes the last rows, and gives the file its name."""
        self._open.close()
        if os.path.lexists(self._path):
            raise OutputError(f"{self._path} appeared during the run, and was left as it is.")
        publish(self._partial, self._path)

    def close(self) -> None:
        """Ends the writing. An unfinished file is kept under its temporary name if it has rows."""
        self._open.close()
        if not self._rows:
            self._partial.unlink(missing_ok=True)
        elif self._partial.exists():
            log.warning("What could be written is in %s. Only a run folder can be resumed.", self._partial)

    def _flush(self) -> None:
        for scores in self._unwritten.drain():
            self._write(scores)

    def _writer(self, schema: pa.Schema) -> Callable[[pa.Table], object]:
        suffix = self._path.suffix.lower()
        if suffix == ".parquet":
            writer = self._open.enter_context(pq.ParquetWriter(self._partial, schema, compression="zstd"))
            return lambda scores: writer.write_table(scores)
        # Excel reads UTF-8 only after a BOM.
        encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
        file = self._open.enter_context(self._partial.open("x", encoding=encoding, newline=""))
        if suffix == ".jsonl":
            return lambda scores: file.writelines(json.dumps(row) + "\n" for row in _rows(scores))
        table = csv.writer(file)
        table.writerow(map(_cell, schema.names))
        return lambda scores: table.writerows(map(_cell, row.values()) for row in _rows(scores))


def _rows(scores: pa.Table) -> list[dict[str, Any]]:
    columns = [map_leaves(column.combine_chunks(), times_as_strings) for column in scores.columns]
    return list(map(_as_json, pa.table(columns, scores.column_names).to_pylist()))


def _as_json(value: Any) -> Any:
    """Returns a value that JSON can hold. A kept column may be of any type."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int) else str(value)


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking a user's text for a formula, also if it splits at ";"."""
    value = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
