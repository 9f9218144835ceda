"""Arrow files (Feather) and Arrow streams, which `datasets` writes."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ...options import ReadingOptions
from ..columns import BINARIES
from ..io.text_stream import File, as_file, chunks_of, first_bytes
from ..records import LOT_BYTES, Header, Keep, RecordChunk, UnreadableError
from . import arrow_columns

_FILE_MAGIC, _STREAM_MAGIC = b"ARROW1\0\0", b"\xff" * 4
_LARGE_BATCH = 32 << 20
_AS_BYTES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}


_Reader: TypeAlias = pa.RecordBatchFileReader | pa.RecordBatchStreamReader


class _Source:
    """The bytes for Arrow's readers, which ask for a whole batch at a time.

    One batch may be all of a file, so a large one is copied to a temporary file and mapped. To map the input
    itself would crash the process if that were cut.
    """

    closed = False

    def __init__(self, file: File) -> None:
        self._file = file
        self.seek = file.seek
        self.tell = file.tell
        self._mapped: mmap.mmap | None = None
        self.has_run_out = False

    def read(self, size: int) -> bytes | mmap.mmap:
        content = self._file.read(size) if size <= _LARGE_BATCH else self._read_mapped(size)
        self.has_run_out |= len(content) < size
        return content

    def release_pages(self) -> None:
        """Otherwise the pages that have been read would count as our memory."""
        if self._mapped is not None and hasattr(self._mapped, "madvise"):
            self._mapped.madvise(mmap.MADV_DONTNEED)

    def _read_mapped(self, size: int) -> bytes | mmap.mmap:
        with tempfile.TemporaryFile() as copy:
            while chunk := self._file.read(min(size - copy.tell(), LOT_BYTES)):
                copy.write(chunk)
            if not copy.tell():
                return b""
            copy.flush()
            self._mapped = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        return self._mapped


def check(file: File, reading: ReadingOptions) -> Header:
    reader, _ = _open(file)
    return arrow_columns.header(reader.schema, reading)


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    size = 0
    if file.seekable():
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
    reader, source = _open(file)
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    columns = arrow_columns.needed(reader.schema, reading)
    before = after = 0.0
    for number, batch in enumerate(_batches(reader), 1):
        if is_file:
            after = number / reader.num_record_batches
        elif size:
            after = source.tell() / size
        for lot in arrow_columns.lots(_checked(batch.select(columns)), reading, before, after):
            yield lot if after else lot._replace(share=None)
            source.release_pages()
        before = after
    if is_file:
        return
    if source.has_run_out:
        raise UnreadableError("it lacks the mark that ends an Arrow stream, so it is cut short")
    if source.read(4) == _STREAM_MAGIC:
        raise UnreadableError("a second Arrow stream follows the first. Keep each in a file of its own")


def copy(file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
    is_file = first_bytes(file, len(_FILE_MAGIC)) == _FILE_MAGIC
    reader, source = _open(file)
    new_writer = pa.ipc.new_file if is_file else pa.ipc.new_stream
    with new_writer(out, reader.schema) as writer:
        for batch in map(_checked, _batches(reader)):
            step = 64 * arrow_columns.lot_rows(len(batch), batch.nbytes)
            for start in range(0, len(batch), step):
                part = batch[start : start + step]
                writer.write_batch(arrow_columns.kept_rows(part, keep(len(part))))
                source.release_pages()


def _batches(reader: _Reader) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from reader


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow follows damaged offsets blindly. Its own full check would also refuse a row's invalid UTF-8."""
    batch.validate()
    arrays = batch.columns
    while arrays:
        array = arrays.pop()
        if array.type in _AS_BYTES or array.type in BINARIES:
            array.view(_AS_BYTES.get(array.type, array.type)).validate(full=True)
        elif isinstance(array, pa.StructArray):
            arrays += map(array.field, range(array.type.num_fields))
        elif isinstance(array, pa.DictionaryArray):
            arrays.append(array.dictionary)
        elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            if len(array) and hasattr(array, "offsets") and (np.diff(array.offsets) < 0).any():
                raise UnreadableError("the offsets of a list are damaged")
            arrays.append(array.values)
    return batch


def _open(file: File) -> tuple[_Reader, _Source]:
    head = file.read(len(_FILE_MAGIC))
    if head == _FILE_MAGIC and file.seekable():
        source = _Source(file)
        return pa.ipc.open_file(pa.PythonFile(source, "r")), source
    # After its magic, an Arrow file is a stream.
    source = _Source(as_file(chain([head.removeprefix(_FILE_MAGIC)], chunks_of(file))))
    return pa.ipc.open_stream(pa.PythonFile(source, "r")), source
