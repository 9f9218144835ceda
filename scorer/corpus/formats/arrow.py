"""Reads Arrow files (Feather), and the Arrow streams that `datasets` writes."""

import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import File, as_file, chunks_of
from . import arrow_columns
from .columns import BINARIES, Header
from .records import CHUNK_BYTES, RecordChunk

FILE_MAGIC = b"ARROW1\0\0"
_STREAM_MAGIC = b"\xff" * 4
_LARGE_BATCH_BYTES = 32 << 20
_AS_BYTES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}


class Source:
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
        """Returns up to `size` bytes."""
        content = self._file.read(size) if size <= _LARGE_BATCH_BYTES else self._read_mapped(size)
        self.has_run_out |= len(content) < size
        return content

    def release_pages(self) -> None:
        """Gives up the mapped pages that have been read, which would count as our memory."""
        if self._mapped is not None and hasattr(self._mapped, "madvise"):
            self._mapped.madvise(mmap.MADV_DONTNEED)

    def _read_mapped(self, size: int) -> bytes | mmap.mmap:
        with tempfile.TemporaryFile() as copy:
            while chunk := self._file.read(min(size - copy.tell(), CHUNK_BYTES)):
                copy.write(chunk)
            if not copy.tell():
                return b""
            copy.flush()
            self._mapped = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        return self._mapped


def check(file: File, reading: ReadingOptions) -> Header:
    """Returns the columns of the file's schema."""
    reader, _ = open_reader(file)
    return arrow_columns.find_header(reader.schema, reading)


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    """Yields the file's rows. Raises UnreadableError after them if a stream does not end as it should."""
    size = 0
    if file.seekable():
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
    reader, source = open_reader(file)
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    columns = arrow_columns.needed_columns(reader.schema, reading)
    before = after = 0.0  # These shares of the file lie before the batch's start, and before its end.
    for number, batch in enumerate(batches(reader), 1):
        if is_file:
            after = number / reader.num_record_batches
        elif size:
            after = source.tell() / size
        for chunk in arrow_columns.record_chunks(validated(batch.select(columns)), reading, before, after):
            yield chunk if after else chunk._replace(share=None)
            source.release_pages()
        before = after
    if not is_file and source.has_run_out:
        raise UnreadableError("it lacks the mark that ends an Arrow stream, so it is cut short")
    if not is_file and source.read(4) == _STREAM_MAGIC:
        raise UnreadableError("a second Arrow stream follows the first. Keep each in a file of its own")


def open_reader(file: File) -> tuple[pa.RecordBatchFileReader | pa.RecordBatchStreamReader, Source]:
    """Returns the reader of an Arrow file or stream, and the source of its bytes."""
    head = file.read(len(FILE_MAGIC))
    if head == FILE_MAGIC and file.seekable():
        source = Source(file)
        return pa.ipc.open_file(pa.PythonFile(source, "r")), source
    # After its magic, an Arrow file is a stream.
    source = Source(as_file(chain([head.removeprefix(FILE_MAGIC)], chunks_of(file))))
    return pa.ipc.open_stream(pa.PythonFile(source, "r")), source


def batches(reader: pa.RecordBatchFileReader | pa.RecordBatchStreamReader) -> Iterable[pa.RecordBatch]:
    """Yields a reader's batches, which are not yet validated."""
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    return map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Checks the offsets, which Arrow follows blindly. Its full check would also refuse invalid UTF-8."""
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
