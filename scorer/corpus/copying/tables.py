"""Copies the rows of Parquet and Arrow files with all their columns, and adds columns to them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ...arrow_utils import TableBuffer, map_leaves
from ...options import ReadingOptions
from ..formats import arrow, arrow_columns, parquet
from ..io.text_stream import File, first_bytes
from .copies import DROPPED, Chunks, Copies, counted_chunk

_GROUP_BYTES = 32 << 20
_ALL_GROUPS_BYTES = 256 << 20  # The row groups that are being gathered for all the copies share this much.
_FILTERED_BYTES = 4 << 20
_DATASETS_KEY = b"huggingface"
# Readers that find one of these take the columns from it, and would miss any that are added.
_SCHEMA_KEYS = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"avro.schema")


def copy_parquet(file: File, reading: ReadingOptions, copies: Copies) -> Chunks:
    """Writes the rows to their copies, with the file's schema and compression."""
    source = parquet.open_file(file)
    int96_paths = [column.path for column in source.schema if column.physical_type == "INT96"]
    if int96_paths and not _fit_in_nanoseconds(file, int96_paths):
        source = parquet.open_file(file, coerce_int96_timestamp_unit="us")
    groups = parquet.rows_of_groups(source)
    stored = source.metadata.row_group(0).column(0).compression if groups else "UNCOMPRESSED"
    options = {
        "schema": _copy_schema(source.schema_arrow, copies),
        "compression": stored.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW"),
        "use_deprecated_int96_timestamps": bool(int96_paths),
    }
    columns = arrow_columns.needed_columns(source.schema_arrow, reading)
    # The run has read such timestamps in nanoseconds, so their checksums need them read in that way.
    is_as_scored = not any(path.startswith(tuple(columns)) for path in int96_paths)
    start = 0
    with ExitStack() as stack:
        writers = [stack.enter_context(pq.ParquetWriter(out, **options)) for out in copies.files]
        for group, rows in enumerate(groups):
            yielded_rows = 0
            for batch in _copy_group(source, group, start, copies, writers):
                if copies.is_checked and is_as_scored:
                    yielded_rows += len(batch)
                    yield from arrow_columns.record_chunks(batch.select(columns), reading, 0, 0)
            if not copies.is_checked:
                yield counted_chunk(rows)
            elif yielded_rows < rows:  # The damage may be in a column that the run has not read.
                for chunk in parquet.group_chunks(parquet.open_file(file), group, columns, reading):
                    yielded_rows -= chunk.rows
                    if yielded_rows < 0:
                        yield chunk
            start += rows


def copy_arrow(file: File, reading: ReadingOptions, copies: Copies) -> Chunks:
    """Writes the rows to their copies, as Arrow files or as streams, whichever the input is."""
    is_file = first_bytes(file, len(arrow.FILE_MAGIC)) == arrow.FILE_MAGIC
    reader, source = arrow.open_reader(file)
    new_writer = pa.ipc.new_file if is_file else pa.ipc.new_stream
    schema = _copy_schema(reader.schema, copies)
    row = 0
    with ExitStack() as stack:
        writers = [stack.enter_context(new_writer(out, schema)) for out in copies.files]
        for batch in map(arrow.validated, arrow.batches(reader)):
            step = 64 * arrow_columns.rows_per_chunk(len(batch), batch.nbytes)
            for start in range(0, len(batch), step):
                part = batch[start : start + step]
                for target, kept in _split(pa.Table.from_batches([part]), row, copies, schema):
                    writers[target].write_table(kept)
                row += len(part)
                yield from arrow_columns.record_chunks(part, reading, 0, 0)
                source.release_pages()


def _fit_in_nanoseconds(file: File, paths: list[str]) -> bool:
    """Tells whether 64 bits hold the nanoseconds of these INT96 columns. Spark's reach to the year 9999."""
    source = parquet.open_file(file, coerce_int96_timestamp_unit="us")
    try:
        for group in range(source.num_row_groups):
            with suppress(parquet.DamagedGroupError):
                for batch in parquet.batches(source, group, paths):
                    for column in batch.columns:
                        map_leaves(column, _as_nanoseconds)
    except pa.ArrowInvalid:
        return False
    return True


def _as_nanoseconds(leaf: pa.Array) -> pa.Array:
    return leaf.cast(pa.timestamp("ns")) if pa.types.is_timestamp(leaf.type) else leaf


def _copy_group(
    source: pq.ParquetFile, group: int, row: int, copies: Copies, writers: list[pq.ParquetWriter]
) -> Iterator[pa.RecordBatch]:
    """Yields the batches of a group that begins at `row`. Damage after the last wanted row does no harm."""
    targets = copies.targets_from(row, source.metadata.row_group(group).num_rows)
    rows_left = int((targets != DROPPED).sum())
    if not rows_left and not copies.is_checked:
        return
    buffers = [TableBuffer(min(_GROUP_BYTES, _ALL_GROUPS_BYTES // len(writers))) for _ in writers]

    def flush(target: int) -> None:
        for table in buffers[target].drain():
            writers[target].write_table(table)

    try:
        for table in _gathered(parquet.batches(source, group, None)):
            for target, kept in _split(table, row, copies, writers[0].schema):
                rows_left -= len(kept)
                if buffers[target].add(kept):
                    flush(target)
            row += len(table)
            yield from table.to_batches()
    except parquet.DamagedGroupError:
        if rows_left:
            raise
    for target in range(len(writers)):
        flush(target)


def _gathered(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins batches, also those just before damage. They must be read as small as the run has read them."""
    buffer = TableBuffer(_FILTERED_BYTES)
    try:
        for batch in batches:
            if buffer.add(pa.Table.from_batches([batch])):
                yield from buffer.drain()
    except parquet.DamagedGroupError:
        yield from buffer.drain()
        raise
    yield from buffer.drain()


def _split(table: pa.Table, row: int, copies: Copies, schema: pa.Schema) -> Iterator[tuple[int, pa.Table]]:
    """Yields the number of each copy that gets rows of a table that begins at `row`, with those rows."""
    targets = copies.targets_from(row, len(table))
    for target in range(len(copies.files)):
        is_wanted = targets == target
        if not is_wanted.any():
            continue
        kept = table if is_wanted.all() else arrow_columns.filter_rows(table, is_wanted)
        if copies.scores:
            scores = copies.scores_of(row, is_wanted)
            own = [
                kept[index] for index, name in enumerate(kept.schema.names) if name not in scores.schema.names
            ]
            kept = pa.Table.from_arrays([*own, *scores.columns], schema=schema)
        yield target, kept


def _copy_schema(schema: pa.Schema, copies: Copies) -> pa.Schema:
    """Returns the schema with any scores as its last columns. They replace columns of the same names."""
    if not copies.scores:
        return schema
    added = copies.scores.schema
    metadata = {key: value for key, value in (schema.metadata or {}).items() if key not in _SCHEMA_KEYS}
    # The file need not be one that `datasets` has written.
    with suppress(LookupError, TypeError, ValueError):
        described = json.loads(metadata[_DATASETS_KEY])
        features = described["info"]["features"]
        for field in added:
            dtype = "float64" if field.type == pa.float64() else "int64"
            features[field.name] = {"dtype": dtype, "_type": "Value"}
        described.pop("fingerprint", None)  # It names the cached results of the table without the scores.
        metadata[_DATASETS_KEY] = json.dumps(described).encode()
    return pa.schema(
        [*(field for field in schema if field.name not in added.names), *added], metadata or None
    )
