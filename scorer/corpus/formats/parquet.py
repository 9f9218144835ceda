"""Parquet, a few rows at a time however large its row groups are."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...errors import cause_of
from ...options import ReadingOptions
from ..io.text_stream import File
from ..records import LOT_ROWS, Columns, Header, Indices, Keep, RecordChunk, UnreadableError
from . import arrow_columns

_GROUP_BYTES = 32 << 20  # Of a copy.


def check(file: File, reading: ReadingOptions) -> Header:
    if not file.seekable():
        raise UnreadableError(
            "Parquet is read from its end, which a pipe does not allow. Name the file itself"
        )
    return arrow_columns.header(pq.read_schema(file), reading)


def group_rows(file: File) -> list[int]:
    return [each.num_rows for each in _groups(_open(file))]


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    """Row groups that end before the row `first` are counted, and not read. A damaged one fails its rows."""
    source = _open(file)
    columns = arrow_columns.needed(source.schema_arrow, reading)
    total = source.metadata.num_rows or 1
    row = 0
    for index, group in enumerate(_groups(source)):
        end = row + group.num_rows
        if end <= max(first, row):
            yield RecordChunk(group.num_rows, lambda _: pa.nulls(0), end / total)
        else:
            try:
                for batch in _batches(source, index, columns):
                    yield from arrow_columns.lots(batch, reading, row / total, (row + len(batch)) / total)
                    row += len(batch)
            except _DamagedGroup as damage:
                for start in range(row, end, LOT_ROWS):
                    yield RecordChunk(
                        min(LOT_ROWS, end - start), partial(_failed, str(damage)), start / total
                    )
        row = end


def copy(file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
    # Spark's timestamps reach to the year 9999, which nanoseconds in 64 bits do not.
    source = _open(file, coerce_int96_timestamp_unit="us")
    int96 = any(source.schema.column(at).physical_type == "INT96" for at in range(len(source.schema)))
    groups = _groups(source)
    stored = groups[0].column(0).compression if groups else "UNCOMPRESSED"
    codec = stored.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
    with pq.ParquetWriter(
        out, source.schema_arrow, compression=codec, use_deprecated_int96_timestamps=int96
    ) as writer:
        for index, group in enumerate(groups):
            held, size = [], 0
            for batch in _kept(source, index, keep(group.num_rows)):
                held.append(batch)
                if (size := size + batch.nbytes) >= _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(held))
                    held, size = [], 0
            if held:
                writer.write_table(pa.Table.from_batches(held))


def _kept(source: pq.ParquetFile, index: int, wanted: NDArray[np.bool_]) -> Iterator[pa.RecordBatch]:
    """Reads no further than the last row that is wanted, since damage may follow it."""
    batches, left = _batches(source, index, None), int(wanted.sum())
    while left:
        batch = next(batches)
        if len(kept := arrow_columns.kept_rows(batch, wanted[: len(batch)])):
            yield kept
        wanted = wanted[len(batch) :]
        left -= len(kept)


class _DamagedGroup(UnreadableError):
    pass


class _Fetched:
    """The file, with errors that cannot pass for damage: a read that failed may succeed in a later run."""

    closed = False

    def __init__(self, file: File) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(size)
        except Exception as error:
            raise UnreadableError(cause_of(error)) from None


def _open(file: File, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        _Fetched(file), pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True, **options
    )


def _groups(source: pq.ParquetFile) -> list[pq.RowGroupMetaData]:
    groups = [source.metadata.row_group(index) for index in range(source.num_row_groups)]
    if source.metadata.num_rows not in (0, sum(each.num_rows for each in groups)):  # Some writers leave it 0.
        raise UnreadableError("its footer is damaged: the rows of its groups do not add up")
    return groups


def _batches(source: pq.ParquetFile, index: int, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    """Of one row group."""
    group = source.metadata.row_group(index)
    left, step = group.num_rows, arrow_columns.lot_rows(group.num_rows, group.total_byte_size)
    try:
        for batch in source.iter_batches(step, [index], columns, use_threads=False):
            left -= len(batch)
            yield batch
    except (OSError, pa.ArrowInvalid) as error:
        raise _DamagedGroup(f"row group {index} is damaged ({cause_of(error)})") from None
    if left:
        raise _DamagedGroup(f"row group {index} is damaged (it has fewer rows than the footer says)")


def _failed(cause: str, chosen: Indices) -> Columns:
    return Columns(pa.nulls(len(chosen), pa.large_binary()), pa.repeat(cause, len(chosen)), [])
