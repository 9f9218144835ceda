"""What tells whether a file still holds the records that were scored.

A row's mark is a checksum of its number and its content. Marks are summed, so their order does not matter.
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

from ..options import ReadingOptions
from .columns import as_bytes
from .inputs.input import Input
from .inputs.listing import local_stamp
from .reader import read_chunks
from .records import Indices

Marks = NDArray[np.uint64]
RowFilter = Callable[[Indices], Indices]  # Picks some of the rows that it is given, which are in order.

_NOT_LABELS = ("file", "row", "text", "error")


@dataclass
class ChecksumTotals:
    """The number of some rows, and the sums of their marks."""

    rows: int = 0
    texts: int = 0
    labels: int | None = 0  # With None, labels are left out.

    def add(self, documents: pa.RecordBatch) -> None:
        self.rows += len(documents)
        self.texts = (self.texts + int(text_checksums(documents).sum())) % 2**64
        if self.labels is not None:
            self.labels = (self.labels + int(label_checksums(documents).sum())) % 2**64


def text_checksums(documents: pa.RecordBatch) -> Marks:
    return _marks(documents["row"], documents["text"])


def label_checksums(documents: pa.RecordBatch) -> Marks:
    """Returns the marks of the rows' ids, kept columns and contexts."""
    return _marks(documents["row"], _joined_labels(documents))


def reread(
    source: Input, reading: ReadingOptions, schema: pa.Schema, among: RowFilter, count: int, first: int = 0
) -> Iterator[pa.RecordBatch]:
    """Yields the first `count` documents that `among` picks, none of which lies before the row `first`.

    Damage before the last of them raises Unreadable.
    """
    for piece in read_chunks(source, reading, schema, first):
        rows = among(np.arange(max(piece.rows.start, first), piece.rows.stop))[:count]
        if len(rows):
            yield piece.documents(rows)
        count -= len(rows)
        if not count:
            return


def in_bitmap(bits: NDArray[np.uint8]) -> RowFilter:
    """Returns the choice of those rows whose bits are set."""
    return lambda rows: rows[are_set(bits, rows)]


def are_set(bits: NDArray[np.uint8], rows: Indices) -> NDArray[np.bool_]:
    """Tells for each of `rows`, which are in order, whether its bit is set. None is past the bitmap's end."""
    found = np.zeros(len(rows), bool)
    within = rows[: np.searchsorted(rows, 8 * len(bits))]
    found[: len(within)] = bits[within >> 3] >> (within & 7) & 1
    return found


def was_touched(source: Input) -> bool:
    """Whether this is a local file that has its listed size still, but another stamp."""
    path = Path(source.location)
    if source.pipe or source.archive or not source.stamp or not path.is_file():
        return False
    status = path.stat()
    return status.st_size == source.size and local_stamp(status) != source.stamp


def _joined_labels(documents: pa.RecordBatch) -> pa.Array:
    """Lists and structs are left out. They can be large, and no score depends on them."""
    columns = []
    for name in documents.schema.names:
        column = documents[name]
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.storage
        if isinstance(column.type, pa.DictionaryType):
            column = column.dictionary_decode()
        if pa.types.is_timestamp(column.type):  # Its time zone may be one that Arrow cannot spell.
            column = column.cast(pa.int64())
        if name not in _NOT_LABELS and not pa.types.is_nested(column.type):
            columns.append(as_bytes(column).fill_null(b""))
    return pc.binary_join_element_wise(*columns, pa.scalar(b"\0", pa.large_binary()))


def _marks(rows: pa.Array, values: pa.Array) -> Marks:
    """`values` are large strings or large binaries."""
    values = values.fill_null("")
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1]
    checksums = np.zeros(len(values), np.uint64)  # That of no bytes is zero.
    if ends[-1] > ends[0]:
        content = memoryview(data)
        checksums[:] = [zlib.crc32(content[start:end]) for start, end in pairwise(ends.tolist())]
    mixed = (checksums << 32 | 1) * (2 * rows.to_numpy().astype(np.uint64) + 1)
    return np.asarray((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9)
