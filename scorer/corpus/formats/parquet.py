"""Reads Parquet a few rows at a time, however large its row groups are."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import cause_of
from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import File
from . import arrow_columns
from .columns import Header
from .records import CHUNK_ROWS, Indices, RecordChunk, RecordColumns


class DamagedGroupError(UnreadableError):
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
    parquet = open_file(file)
    columns = arrow_columns.needed_columns(parquet.schema_arrow, reading)
    total = parquet.metadata.num_rows or 1
    row = 0
    for group, rows in enumerate(rows_of_groups(parquet)):
        if row + rows <= max(first, row):
            row += rows
            yield RecordChunk(rows, lambda _: pa.nulls(0), row / total)
            continue
        for chunk in group_chunks(parquet, group, columns, reading):
            row += chunk.rows
            yield chunk._replace(share=row / total)


def group_chunks(
    parquet: pq.ParquetFile, group: int, columns: list[str], reading: ReadingOptions
) -> Iterator[RecordChunk]:
    """Yields the rows of one group, without their share of the file. Those after any damage fail."""
    rows_left = parquet.metadata.row_group(group).num_rows
    try:
        for batch in batches(parquet, group, columns):
            rows_left -= len(batch)
            yield from arrow_columns.record_chunks(batch, reading, 0, 0)
    except DamagedGroupError as damage:
        for rows in range(rows_left, 0, -CHUNK_ROWS):
            yield RecordChunk(min(CHUNK_ROWS, rows), partial(_failed_rows, str(damage)))


def group_rows(file: File) -> list[int]:
    """Returns the number of rows in each of a file's row groups."""
    return rows_of_groups(open_file(file))


def open_file(file: File, **options: Any) -> pq.ParquetFile:
    """Opens a file so that each page's checksum is verified. `options` go to pyarrow."""

    def read(size: int = -1) -> bytes:
        try:
            return file.read(size)
        except Exception as error:  # It must not pass for damage, since a later run may succeed.
            raise UnreadableError(cause_of(error)) from None

    source = SimpleNamespace(read=read, seek=file.seek, tell=file.tell, closed=False)
    return pq.ParquetFile(
        source, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True, **options
    )


def rows_of_groups(parquet: pq.ParquetFile) -> list[int]:
    """Returns what `group_rows` does, for a file that is open."""
    rows = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
    if parquet.metadata.num_rows not in (0, sum(rows)):  # Some writers leave it 0.
        raise UnreadableError("its footer is damaged: the rows of its groups do not add up")
    return rows


def batches(parquet: pq.ParquetFile, group: int, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    """Yields these columns of a row group, or all. Raises DamagedGroupError where the group is damaged."""
    metadata = parquet.metadata.row_group(group)
    rows_left = metadata.num_rows
    batch_rows = arrow_columns.rows_per_chunk(metadata.num_rows, metadata.total_byte_size)
    try:
        for batch in parquet.iter_batches(batch_rows, [group], columns, use_threads=False):
            rows_left -= len(batch)
            yield batch
    except (OSError, pa.ArrowInvalid) as error:
        raise DamagedGroupError(f"row group {group} is damaged ({cause_of(error)})") from None
    if rows_left:
        raise DamagedGroupError(f"row group {group} is damaged (it has fewer rows than the footer says)")


def _failed_rows(cause: str, indices: Indices) -> RecordColumns:
    return RecordColumns(pa.nulls(len(indices), pa.large_binary()), pa.repeat(cause, len(indices)), [])
