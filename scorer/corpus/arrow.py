"""Arrow files (Feather) and Arrow streams, which `datasets` writes."""

import io
import mmap
from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from . import tables
from .labels import BINARIES
from .reading import Reading
from .records import Header, Keep, Lot, Unreadable
from .streams import File, as_file, chunks_of

_FILE_MAGIC, _STREAM_MAGIC = b"ARROW1\0\0", b"\xff" * 4
_AS_BYTES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}


_Reader: TypeAlias = pa.RecordBatchFileReader | pa.RecordBatchStreamReader


def check(file: File, reading: Reading) -> Header:
    reader, _ = _open(file, _mapped(file))
    return tables.header(reader.schema, reading)


def read(file: File, reading: Reading, first: int = 0) -> Iterator[Lot]:
    mapped = _mapped(file)
    reader, source = _open(file, mapped)
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    columns = tables.needed(reader.schema, reading)
    before = after = 0.0
    for number, batch in enumerate(_batches(reader), 1):
        if is_file:
            after = number / reader.num_record_batches
        elif mapped:
            after = source.tell() / len(mapped)
        for lot in tables.lots(_checked(batch.select(columns)), reading, before, after):
            yield lot if after else lot._replace(share=None)
            if mapped and hasattr(mapped, "madvise"):
                mapped.madvise(mmap.MADV_DONTNEED)  # Or the pages read would count as our memory.
        before = after
    if not is_file and source.read(4) == _STREAM_MAGIC:
        raise Unreadable("a second Arrow stream follows the first. Keep each in a file of its own")


def copy(file: File, reading: Reading, keep: Keep, out: File) -> None:
    mapped = _mapped(file)
    head = file.read(len(_FILE_MAGIC))
    reader, _ = _open(as_file(chain([head], chunks_of(file))), mapped)
    new_writer = pa.ipc.new_file if head == _FILE_MAGIC else pa.ipc.new_stream
    with new_writer(out, reader.schema) as writer:
        for batch in map(_checked, _batches(reader)):
            step = 64 * tables.lot_rows(len(batch), batch.nbytes)
            for start in range(0, len(batch), step):
                part = batch[start : start + step]
                writer.write_batch(tables.kept_rows(part, keep(len(part))))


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
                raise Unreadable("the offsets of a list are damaged")
            arrays.append(array.values)
    return batch


def _mapped(file: File) -> mmap.mmap | None:
    """A local file is mapped, since one batch may be all of it."""
    if isinstance(getattr(file, "raw", None), io.FileIO):
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def _open(file: File, mapped: mmap.mmap | None) -> tuple[_Reader, pa.NativeFile | File]:
    head = file.read(len(_FILE_MAGIC))
    source = pa.BufferReader(pa.py_buffer(mapped)) if mapped else file
    if head == _FILE_MAGIC and (mapped or file.seekable()):
        return pa.ipc.open_file(source), source
    if not mapped:  # After its magic, an Arrow file is a stream.
        source = as_file(chain([head.removeprefix(_FILE_MAGIC)], chunks_of(file)))
    return pa.ipc.open_stream(source), source
