"""The text and labels in Arrow record batches, which Parquet and Arrow files both give."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...options import ReadingOptions
from ..columns import BINARIES, STRINGS, first_step, missing_column, not_text
from ..records import LOT_BYTES, LOT_ROWS, Columns, Header, Indices, RecordChunk

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def header(schema: pa.Schema, reading: ReadingOptions) -> Header:
    names = [inner.name for field in schema for inner in field.flatten()]
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    if (text := _column(empty, reading.text_column)) is None:
        raise missing_column(reading.text_column, names)
    if text.type not in {pa.null(), *STRINGS, *BINARIES}:
        raise not_text(reading.text_column, text.type)
    kept = {path: _column(empty, path) for path in reading.columns}
    types = {path: column.type for path, column in kept.items() if column is not None}
    return Header(names, {path: _kept_as(kind) for path, kind in types.items()}, typed=True)


def _kept_as(kind: pa.DataType) -> pa.DataType:
    """A string for what Parquet cannot hold."""
    try:
        pq.write_table(pa.table({"column": pa.nulls(1, kind).take([0])}), pa.BufferOutputStream())
    except pa.ArrowException:
        return pa.string()
    return pa.string() if kind in STRINGS else kind


def needed(schema: pa.Schema, reading: ReadingOptions) -> list[str]:
    """The top-level columns to read."""
    steps = (first_step(path, tuple(schema.names)) for path in (reading.text_column, *reading.labels))
    return list(dict.fromkeys(step[0] for step in steps if step))


def lots(
    batch: pa.RecordBatch, reading: ReadingOptions, before: float, after: float
) -> Iterator[RecordChunk]:
    """`before` and `after` are the shares of the file that lie before the batch's start and its end."""
    step = lot_rows(len(batch), batch.nbytes)
    for start in range(0, len(batch), step):
        part = batch[start : start + step]
        share = before + (after - before) * (start + len(part)) / len(batch)
        yield RecordChunk(len(part), partial(_take, part, reading), share)


def kept_rows(batch: pa.RecordBatch, wanted: NDArray[np.bool_]) -> pa.RecordBatch:
    plain = pa.schema(
        [each.with_type(_without_views(each.type)) for each in batch.schema], batch.schema.metadata
    )
    return batch.cast(plain).filter(wanted).cast(batch.schema)


def lot_rows(rows: int, size: int) -> int:
    return min(max(LOT_BYTES * rows // max(size, 1), 1), LOT_ROWS)


def _take(batch: pa.RecordBatch, reading: ReadingOptions, chosen: Indices) -> Columns:
    nulls = pa.nulls(len(batch))
    text, *labels = (
        nulls if (column := _column(batch, path)) is None else column
        for path in (reading.text_column, *reading.labels)
    )
    text = text.cast(pa.large_binary())
    if len(chosen) < len(batch):
        text, *labels = (each.take(chosen) for each in (text, *labels))
    return Columns(text, pa.nulls(len(chosen), pa.string()), labels)


def _column(batch: pa.RecordBatch, path: str) -> pa.Array | None:
    if (step := first_step(path, tuple(batch.schema.names))) is None:
        return None
    column, path = _plain(batch[step[0]]), step[1]
    while path:
        key, _, rest = path.partition(".")
        if pa.types.is_struct(column.type) and (step := first_step(path, tuple(column.type.names))):
            column, rest = pc.struct_field(column, column.type.names.index(step[0])), step[1]
        elif pa.types.is_map(column.type) and column.type.key_type in STRINGS:
            column = pc.map_lookup(column, pa.scalar(key, column.type.key_type), "first")
        elif isinstance(column.type, _LISTS) and key.isdecimal():
            short = pc.list_value_length(column).fill_null(0).to_numpy() <= int(key)
            column = pc.list_element(column.take(pa.array(np.arange(len(column)), mask=short)), int(key))
        else:
            return None
        column, path = _plain(column), rest
    return column


def _plain(column: pa.Array) -> pa.Array:
    """Without the encodings that say nothing of the values."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        column = (_plain(values) if values.type == pa.string_view() else values).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    return column if (kind := _without_views(column.type)) == column.type else column.cast(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """polars writes strings as views, which few of Arrow's functions take."""
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(_without_views(each.type)) for each in kind])
    if isinstance(kind, _LISTS) and (inner := _without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(inner)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)
