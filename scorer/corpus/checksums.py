"""Tells whether a file still holds the records that were scored.

A row's checksum covers its number and its content. Checksums are summed, so their order does not matter.
Run folders store them, so their values must not change.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..conversations import IS_CONVERSATION
from ..options import ReadingOptions
from .documents import as_bytes
from .formats.records import Indices
from .inputs.input import Input
from .inputs.listing import local_stamp
from .reader import read_chunks

RowFilter = Callable[[Indices], Indices]  # It picks some of the rows that it is given, which are in order.


@dataclass
class ChecksumTotals:
    """The number of some rows, and the sums of their checksums."""

    rows: int = 0
    texts: int = 0
    labels: int | None = 0  # With None, labels are left out.

    def add(self, documents: pa.RecordBatch) -> None:
        """Adds a batch of documents to the totals."""
        self.rows += len(documents)
        self.texts = (self.texts + int(text_checksums(documents).sum())) % 2**64
        if self.labels is not None:
            self.labels = (self.labels + int(label_checksums(documents).sum())) % 2**64


def text_checksums(documents: pa.RecordBatch) -> NDArray[np.uint64]:
    """Returns the checksum of each row's text."""
    return _checksums(documents["row"], documents["text"])


def label_checksums(documents: pa.RecordBatch) -> NDArray[np.uint64]:
    """Returns the checksum of each row's id, kept columns and context."""
    labels = []
    for column in documents.drop_columns(["file", "row", "text", "error", IS_CONVERSATION]).columns:
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.storage
        if isinstance(column.type, pa.DictionaryType):
            column = column.dictionary_decode()
        if pa.types.is_timestamp(column.type):  # Its time zone may be one that Arrow cannot spell.
            column = column.cast(pa.int64())
        if not pa.types.is_nested(column.type):  # Lists and structs can be large, and change no score.
            labels.append(as_bytes(column).fill_null(b""))
    joined = pc.binary_join_element_wise(*labels, pa.scalar(b"\0", pa.large_binary()))
    return _checksums(documents["row"], joined)


def reread(
    source: Input, reading: ReadingOptions, schema: pa.Schema, among: RowFilter, count: int, first: int = 0
) -> Iterator[pa.RecordBatch]:
    """Yields the first `count` documents that `among` picks, none of which lies before the row `first`.

    Damage before the last of them raises UnreadableError.
    """
    for chunk in read_chunks(source, reading, schema, first):
        rows = among(np.arange(max(chunk.rows.start, first), chunk.rows.stop))[:count]
        if len(rows):
            yield chunk.documents(rows)
        count -= len(rows)
        if not count:
            return


def in_bitmap(bits: NDArray[np.uint8]) -> RowFilter:
    """Returns the filter that picks the rows whose bits are set."""
    return lambda rows: rows[are_set(bits, rows)]


def are_set(bits: NDArray[np.uint8], rows: Indices) -> NDArray[np.bool_]:
    """Tells for each of `rows`, which are in order, whether its bit is set. Past the bitmap, no bit is."""
    is_set = np.zeros(len(rows), bool)
    within = rows[: np.searchsorted(rows, 8 * len(bits))]
    is_set[: len(within)] = bits[within >> 3] >> (within & 7) & 1
    return is_set


def was_touched(source: Input) -> bool:
    """Tells whether an input is a local file that still has its listed size, but another stamp."""
    path = Path(source.location)
    if source.pipe or source.archive or not source.stamp or not path.is_file():
        return False
    status = path.stat()
    return status.st_size == source.size and local_stamp(status) != source.stamp


def _checksums(rows: pa.Array, values: pa.Array) -> NDArray[np.uint64]:
    """Mixes each row's number with the CRC of its value, which is a large string or a large binary."""
    values = values.fill_null("")
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1]
    crcs = np.zeros(len(values), np.uint64)  # That of no bytes is zero.
    if ends[-1] > ends[0]:
        content = memoryview(data)
        crcs[:] = [zlib.crc32(content[start:end]) for start, end in pairwise(ends.tolist())]
    mixed = (crcs << 32 | 1) * (2 * rows.to_numpy().astype(np.uint64) + 1)
    return np.asarray((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9)
