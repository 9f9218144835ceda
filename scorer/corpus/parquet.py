"""Parquet, a few rows at a time however large its row groups are."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from .records import Reading, Record, checked, find_column, missing_column

_TEXT_TYPES = {
    pa.null(),
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
}


def check(file: BinaryIO, reading: Reading) -> None:
    _text_column(file, pq.read_schema(file), reading.text_column)


def group_rows(file: BinaryIO) -> list[int]:
    metadata = pq.read_metadata(file)
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def read(file: BinaryIO, reading: Reading, groups: list[int] | None = None) -> Iterator[Record]:
    source = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    text = _text_column(file, source.schema_arrow, reading.text_column)
    id = find_column("id", source.schema_arrow.names)
    for batch in source.iter_batches(128, groups, columns=list({text, id or text}), use_threads=False):
        labels = map(_label, _values(batch[id])) if id else [None] * len(batch)
        for value, label in zip(_values(batch[text]), labels, strict=True):
            record = checked(None if value is None else value.decode(errors="surrogateescape"), label)
            yield record._replace(error=record.error and record.error.removesuffix("; see --encoding"))


def _text_column(file: BinaryIO, schema: pa.Schema, wanted: str) -> str:
    if (name := find_column(wanted, schema.names)) is None:
        raise missing_column(file.name, wanted, schema.names)
    if not _is_text(kind := schema.field(name).type):
        raise InputError(f"Column {name!r} of {file.name} holds {kind}, not text. Pass --text-column.")
    return name


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES


def _values(column: pa.Array) -> list[Any]:
    """Text comes as bytes, since Parquet does not promise that its strings are valid UTF-8."""
    return list((column.cast(pa.large_binary()) if _is_text(column.type) else column).to_pylist())


def _label(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)
