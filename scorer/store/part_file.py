"""One Parquet part of a run folder: its bytes, its ledger, and the checksums that show damage."""

import errno
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import OutputError
from ..metrics import UNITS, Totals
from .ledger import Ledger

_LEDGER_KEY = b"fastppl"
_CHECKSUMS_KEY = b"fastppl.checksums"

# The footer holds the CRC-32 of all that comes before it, and its own, taken with zeros in that place.
_CHECKSUMS = b"crc32 body=%08x footer=%08x"
_CHECKSUMS_PATTERN = re.compile(rb"crc32 body=([0-9a-f]{8}) footer=([0-9a-f]{8})")

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # A Parquet file ends with the length of its footer, and the magic bytes.
_BATCH_ROWS = 1 << 16


def encode_part(schema: pa.Schema, groups: Sequence[pa.Table], ledger: Ledger) -> bytes:
    """Returns the bytes of a part that has a row group for each of `groups`."""
    blank = _CHECKSUMS % (0, 0)
    stream = pa.BufferOutputStream()
    with pq.ParquetWriter(stream, schema, compression="zstd", write_page_checksum=True) as writer:
        for group in groups:
            writer.write_table(group)
        writer.add_key_value_metadata({_LEDGER_KEY: ledger.to_json(), _CHECKSUMS_KEY: blank})
    content: bytes = stream.getvalue().to_pybytes()
    body = content[: -_footer_length(content)]
    before, _, after = content[len(body) :].rpartition(blank)
    body_checksum = zlib.crc32(body)
    footer_checksum = zlib.crc32(before + _CHECKSUMS % (body_checksum, 0) + after)
    return b"".join([body, before, _CHECKSUMS % (body_checksum, footer_checksum), after])


@dataclass(frozen=True)
class Part:
    """A part as it was when it was opened. A running writer may since have added row groups, but no more."""

    path: Path
    rows: int
    groups: int

    @classmethod
    def open(cls, path: Path) -> tuple[Self, Ledger]:
        """Reads and checks the footer alone."""
        with _reading(path) as file:
            footer = _Footer.read(file)
        return cls(path, footer.metadata.num_rows, footer.metadata.num_row_groups), footer.ledger

    def schema(self) -> pa.Schema:
        """Returns the part's columns."""
        with _reading(self.path) as file:
            return pq.read_schema(file)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yields these columns, or all. Each page that is read must match its checksum."""
        with _reading(self.path) as file:
            yield from _batches(file, self.groups, self.rows, columns)

    def verify(self, every_byte: bool = True) -> None:
        """Raises OutputError if the part is damaged.

        Unless `every_byte` is asked for, or if the part has no checksums, its rows are added up and set
        against its ledger.
        """
        with _reading(self.path) as file:
            footer = _Footer.read(file)
            if every_byte and footer.body_checksum is not None:
                file.seek(0)
                is_whole = zlib.crc32(file.read(footer.offset)) == footer.body_checksum
            else:
                is_whole = _rows_add_up(file, footer)
            if not is_whole:
                raise ValueError


@dataclass(frozen=True)
class _Footer:
    offset: int
    metadata: pq.FileMetaData
    ledger: Ledger
    body_checksum: int | None  # The parts of fastppl 0.1.0 have none.

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        file.seek(-_TRAILER_BYTES, os.SEEK_END)
        offset = file.seek(-_footer_length(file.read()), os.SEEK_END)
        content = file.read()
        body_checksum = None
        matches = list(_CHECKSUMS_PATTERN.finditer(content))
        if matches:
            checksums = matches[-1]
            body_checksum = int(checksums[1], 16)
            zeroed = content[: checksums.start(2)] + b"0" * 8 + content[checksums.end(2) :]
            if zlib.crc32(zeroed) != int(checksums[2], 16):
                raise ValueError
        metadata = pq.read_metadata(pa.BufferReader(_MAGIC + content))
        return cls(offset, metadata, Ledger.from_json(metadata.metadata[_LEDGER_KEY]), body_checksum)


def _footer_length(end_of_file: bytes) -> int:
    """Returns the length of the footer with its trailer."""
    return int.from_bytes(end_of_file[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES


def _batches(
    file: BinaryIO, groups: int, rows: int, columns: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    parquet = pq.ParquetFile(file, page_checksum_verification=True)
    if groups:
        for batch in parquet.iter_batches(_BATCH_ROWS, range(groups), columns, use_threads=False):
            rows -= len(batch)
            yield batch
    if rows:
        raise ValueError


def _rows_add_up(file: BinaryIO, footer: _Footer) -> bool:
    metadata = footer.metadata
    batches = _batches(file, metadata.num_row_groups, metadata.num_rows, ["status", "nll", *UNITS])
    found = sum((Totals.from_table(pa.table(batch)) for batch in batches), Totals())
    expected = footer.ledger.totals
    return (
        (found.documents, found.empty, found.failed) == (expected.documents, expected.empty, expected.failed)
        and all(getattr(found, unit) == getattr(expected, unit) for unit in UNITS)
        and math.isclose(found.nll, expected.nll, rel_tol=1e-12)
    )


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Opens a part. Whatever goes wrong in reading it counts as damage, and names the part."""
    with path.open("rb") as file:
        try:
            yield file
        except (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException) as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # The disk or the network has failed, and the part may be whole.
            raise OutputError(
                f"{path} is damaged. Move it out of the folder and run the score command again, "
                "which scores only the rows that it held."
            ) from None
