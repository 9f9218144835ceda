"""Takes the text and labels out of Arrow record batches, which Parquet and Arrow files both give."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...arrow_utils import as_plain_data
from ...conversations import has_role
from ...options import ReadingOptions
from .columns import (
    BINARIES,
    STRINGS,
    Header,
    conversation_column_error,
    missing_column_error,
    not_text_error,
    split_path,
)
from .records import CHUNK_BYTES, CHUNK_ROWS, Indices, RecordChunk, RecordColumns

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def find_header(schema: pa.Schema, reading: ReadingOptions) -> Header:
    """Returns the columns of a schema. Raises ColumnError if none holds the text."""
    fields = [inner for field in schema for inner in field.flatten()]
    names = [field.name for field in fields]
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    text = _look_up(empty, reading.text_column)
    if text is None:
        for field in fields:
            if _holds_turns(field.type):
                raise conversation_column_error(reading.text_column, field.name)
        raise missing_column_error(reading.text_column, names)
    is_string = getattr(text.type, "storage_type", text.type) in {pa.null(), *STRINGS, *BINARIES}
    if not is_string and not _holds_turns(text.type):
        raise not_text_error(reading.text_column, text.type)
    columns = {path: _look_up(empty, path) for path in reading.columns}
    kept = {path: _storable_type(column.type) for path, column in columns.items() if column is not None}
    return Header(names, kept, is_typed=True)


def needed_columns(schema: pa.Schema, reading: ReadingOptions) -> list[str]:
    """Returns the top-level columns that hold the text and the labels."""
    steps = (split_path(path, tuple(schema.names)) for path in (reading.text_column, *reading.labels))
    return list(dict.fromkeys(name for name, _ in filter(None, steps)))


def record_chunks(
    batch: pa.RecordBatch, reading: ReadingOptions, start_share: float, end_share: float
) -> Iterator[RecordChunk]:
    """Cuts a batch into chunks. The shares are those of the file before the batch's start and its end."""
    step = rows_per_chunk(len(batch), batch.nbytes)
    for start in range(0, len(batch), step):
        chunk = batch[start : start + step]
        share = start_share + (end_share - start_share) * (start + len(chunk)) / len(batch)
        yield RecordChunk(len(chunk), partial(_take_rows, chunk, reading), share)


def rows_per_chunk(rows: int, size: int) -> int:
    """Returns how many rows fill a chunk, where `rows` of them take `size` bytes."""
    return min(max(CHUNK_BYTES * rows // max(size, 1), 1), CHUNK_ROWS)


def filter_rows(batch: pa.RecordBatch, wanted: NDArray[np.bool_]) -> pa.RecordBatch:
    """Returns the wanted rows of a batch, also if it has view types, which Arrow cannot filter."""
    fields = [field.with_type(_without_views(field.type)) for field in batch.schema]
    return batch.cast(pa.schema(fields, batch.schema.metadata)).filter(wanted).cast(batch.schema)


def _storable_type(kind: pa.DataType) -> pa.DataType:
    """Returns the type itself, or a string for what Parquet cannot hold."""
    try:
        pq.write_table(pa.table({"column": pa.nulls(1, kind).take([0])}), pa.BufferOutputStream())
    except pa.ArrowException:
        return pa.string()
    return pa.string() if kind in STRINGS else kind


def _take_rows(batch: pa.RecordBatch, reading: ReadingOptions, indices: Indices) -> RecordColumns:
    found = (_look_up(batch, path) for path in (reading.text_column, *reading.labels))
    text, *labels = (pa.nulls(len(batch)) if column is None else column for column in found)
    if len(indices) < len(batch):
        text, *labels = (column.take(indices) for column in (text, *labels))
    if _holds_turns(text.type):
        turns, errors = zip(*map(_turns_as_json, text), strict=True)
        texts = pa.array(turns, pa.large_binary())
        return RecordColumns(texts, pa.array(errors, pa.string()), labels, range(len(indices)))
    text = getattr(text, "storage", text).cast(pa.large_binary())
    return RecordColumns(text, pa.nulls(len(indices), pa.string()), labels)


def _holds_turns(kind: pa.DataType) -> bool:
    """Tells whether this is a list of turns. `datasets` stores those that differ in their keys as JSON."""
    if not isinstance(kind, _LISTS):
        return False
    if pa.types.is_struct(kind.value_type):
        return has_role(kind.value_type.names)
    return pa.types.is_map(kind.value_type) or getattr(kind.value_type, "extension_name", "") == "arrow.json"


def _turns_as_json(turns: pa.Scalar) -> tuple[bytes | None, str | None]:
    """Returns the JSON of a list of turns, or else an error."""
    try:
        values = as_plain_data(turns)
        if values and pa.types.is_struct(turns.type.value_type):
            # A null content is not an absent one, which would be an error.
            absent = dict.fromkeys(turns.type.value_type.names)
            values = [turn and absent | turn for turn in values]
        return json.dumps(values).encode() if values else None, None
    except ValueError:
        return None, "the conversation holds invalid UTF-8 or invalid JSON"


def _look_up(batch: pa.RecordBatch, path: str) -> pa.Array | None:
    """Returns the column that a dotted path leads to, through structs, maps and lists."""
    step = split_path(path, tuple(batch.schema.names))
    if step is None:
        return None
    name, path = step
    column = _decoded(batch[name])
    while path:
        step = split_path(path, tuple(column.type.names)) if pa.types.is_struct(column.type) else None
        key, _, path = path.partition(".")
        if step:
            name, path = step
            column = pc.struct_field(column, column.type.names.index(name))
        elif pa.types.is_map(column.type) and column.type.key_type in STRINGS:
            column = pc.map_lookup(column, pa.scalar(key, column.type.key_type), "first")
        elif isinstance(column.type, _LISTS) and key.isdecimal():
            is_short = pc.list_value_length(column).fill_null(0).to_numpy() <= int(key)
            column = pc.list_element(column.take(pa.array(np.arange(len(column)), mask=is_short)), int(key))
        else:
            return None
        column = _decoded(column)
    return column


def _decoded(column: pa.Array) -> pa.Array:
    """Returns the column without those encodings that say nothing of its values."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        column = (_decoded(values) if values.type == pa.string_view() else values).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    kind = _without_views(column.type)
    return column if kind == column.type else column.cast(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Replaces the view types, in which polars writes strings, and which few of Arrow's functions take."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if isinstance(kind, _LISTS):
        value_type = _without_views(kind.value_type)
        return kind if value_type == kind.value_type else pa.large_list(value_type)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)
