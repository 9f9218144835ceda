"""Reads Parquet a few rows at a time, however large its row groups are."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...arrow_utils import rebatch
from ...errors import cause_of
from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import File
from . import arrow_columns
from .columns import Header
from .records import CHUNK_ROWS, Indices, Keep, RecordChunk, RecordColumns

_COPIED_GROUP_BYTES = 32 << 20


class _DamagedGroupError(UnreadableError):
    """The rest of a row group cannot be read. Other groups still can."""


def check(file: File, reading: ReadingOptions) -> Header:
    """Returns the columns of the file's schema."""
    if not file.seekable():
        raise UnreadableError(
            "Parquet is read from its end, which a pipe does not allow. Name the file itself"
        )
    return arrow_columns.find_header(pq.read_schema(file), reading)


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    """Yields the file's rows. Groups before the row `first` are only counted. A bad one fails its rows."""
    parquet = _open(file)
    columns = arrow_columns.needed_columns(parquet.schema_arrow, reading)
    total = parquet.metadata.num_rows or 1
    row = 0
    for group, rows in enumerate(_group_rows(parquet)):
        end = row + rows
        if end <= max(first, row):
            yield RecordChunk(rows, lambda _: pa.nulls(0), end / total)
        else:
            try:
                for batch in _batches(parquet, group, columns):
                    start_share = row / total
                    row += len(batch)
                    yield from arrow_columns.record_chunks(batch, reading, start_share, row / total)
            except _DamagedGroupError as damage:
                parse = partial(_failed_rows, str(damage))
                for start in range(row, end, CHUNK_ROWS):
                    yield RecordChunk(min(CHUNK_ROWS, end - start), parse, start / total)
        row = end


def copy(file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
    """Writes the rows to keep, with the file's schema and compression."""
    # Spark's timestamps reach to the year 9999, which nanoseconds in 64 bits do not.
    parquet = _open(file, coerce_int96_timestamp_unit="us")
    has_int96 = any(column.physical_type == "INT96" for column in parquet.schema)
    groups = _group_rows(parquet)
    stored = parquet.metadata.row_group(0).column(0).compression if groups else "UNCOMPRESSED"
    codec = stored.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
    with pq.ParquetWriter(
        out, parquet.schema_arrow, compression=codec, use_deprecated_int96_timestamps=has_int96
    ) as writer:
        for group, rows in enumerate(groups):
            for table in rebatch(_wanted_rows(parquet, group, keep(rows)), _COPIED_GROUP_BYTES):
                writer.write_table(table)


def group_rows(file: File) -> list[int]:
    """Returns the number of rows in each of a file's row groups."""
    return _group_rows(_open(file))


def _open(file: File, **options: Any) -> pq.ParquetFile:
    def read(size: int = -1) -> bytes:
        try:
            return file.read(size)
        except Exception as error:  # It must not pass for damage, since a later run may succeed.
            raise UnreadableError(cause_of(error)) from None

    source = SimpleNamespace(read=read, seek=file.seek, tell=file.tell, closed=False)
    return pq.ParquetFile(
        source, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True, **options
    )


def _group_rows(parquet: pq.ParquetFile) -> list[int]:
    rows = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
    if parquet.metadata.num_rows not in (0, sum(rows)):  # Some writers leave it 0.
        raise UnreadableError("its footer is damaged: the rows of its groups do not add up")
    return rows


def _batches(parquet: pq.ParquetFile, group: int, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    metadata = parquet.metadata.row_group(group)
    rows_left = metadata.num_rows
    batch_rows = arrow_columns.rows_per_chunk(metadata.num_rows, metadata.total_byte_size)
    try:
        for batch in parquet.iter_batches(batch_rows, [group], columns, use_threads=False):
            rows_left -= len(batch)
            yield batch
    except (OSError, pa.ArrowInvalid) as error:
        raise _DamagedGroupError(f"row group {group} is damaged ({cause_of(error)})") from None
    if rows_left:
        raise _DamagedGroupError(f"row group {group} is damaged (it has fewer rows than the footer says)")


def _wanted_rows(parquet: pq.ParquetFile, group: int, wanted: NDArray[np.bool_]) -> Iterator[pa.Table]:
    """Reads no further than the last row that is wanted, since damage may follow it."""
    batches = _batches(parquet, group, None)
    while wanted.any():
        batch = next(batches)
        kept = arrow_columns.filter_rows(batch, wanted[: len(batch)])
        wanted = wanted[len(batch) :]
        if len(kept):
            yield pa.Table.from_batches([kept])


def _failed_rows(cause: str, indices: Indices) -> RecordColumns:
    return RecordColumns(pa.nulls(len(indices), pa.large_binary()), pa.repeat(cause, len(indices)), [])
