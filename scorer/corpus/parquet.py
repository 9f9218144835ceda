"""Parquet, a few rows at a time however large its row groups are."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from . import tables
from .decoding import File
from .reading import Reading
from .records import Header, Keep, Lot, Unreadable

_COPIED_BYTES = 32 << 20  # At a time.


def check(file: File, reading: Reading) -> Header:
    if not file.seekable():
        raise Unreadable("Parquet is read from its end, which a pipe does not allow. Name the file itself")
    return tables.header(pq.read_schema(file), reading)


def group_rows(file: File) -> list[int]:
    metadata = pq.read_metadata(file)
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def read(file: File, reading: Reading, first: int = 0) -> Iterator[Lot]:
    """Row groups that end before the row `first` are counted, and not read."""
    source = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True)
    columns, total, row = tables.needed(source.schema_arrow, reading), source.metadata.num_rows or 1, 0
    for index in range(source.metadata.num_row_groups):
        group = source.metadata.row_group(index)
        if row + group.num_rows <= first or not group.num_rows:
            row += group.num_rows
            yield Lot(group.num_rows, lambda _: pa.nulls(0), row / total)
            continue
        step = tables.lot_rows(group.num_rows, group.total_byte_size)
        for batch in source.iter_batches(step, [index], columns, use_threads=False):
            yield from tables.lots(batch, reading, row / total, (row + len(batch)) / total)
            row += len(batch)


def copy(file: File, reading: Reading, keep: Keep, out: File) -> None:
    # Spark's timestamps reach to the year 9999, which nanoseconds in 64 bits do not.
    source = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")
    int96 = any(source.schema.column(at).physical_type == "INT96" for at in range(len(source.schema)))
    groups = [source.metadata.row_group(index) for index in range(source.metadata.num_row_groups)]
    codec = (
        groups[0].column(0).compression.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
        if groups
        else "NONE"
    )
    with pq.ParquetWriter(
        out, source.schema_arrow, compression=codec, use_deprecated_int96_timestamps=int96
    ) as writer:
        for index, group in enumerate(groups):
            step = max(_COPIED_BYTES * group.num_rows // max(group.total_byte_size, 1), 1)
            for batch in source.iter_batches(step, [index], use_threads=False):
                if len(batch := tables.kept_rows(batch, keep)):
                    writer.write_batch(batch)
