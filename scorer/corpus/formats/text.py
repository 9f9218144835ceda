"""Reads plain text and source code by the file, line or paragraph. Each line ending becomes a line feed."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import groupby

from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import NO_BOM, File, as_file, utf8_chunks
from . import records
from .columns import Header
from .records import BadRecord, BoundedBuffer, Record, RecordChunk, bounded_lines, in_chunks

_LONGEST_CHARACTER = 4


def check(file: File, reading: ReadingOptions) -> Header:
    """Returns a header without columns. Raises UnreadableError if the file is binary."""
    if b"\0" in as_file(utf8_chunks(file, reading.encoding)).read1(4096):
        raise UnreadableError(f"it holds NUL bytes, so {NO_BOM}")
    return Header([], {})


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    """Yields the file's documents."""
    return in_chunks(documents(file, reading), Record, len, labels=0)


def holds_lines(head: bytes, reading: ReadingOptions) -> bool:
    """Tells whether any line may be sampled, which is not so if only the file's start is scored."""
    return not (reading.split == "file" and reading.max_bytes)


def documents(file: File, reading: ReadingOptions) -> Iterator[bytes | BadRecord]:
    """Yields the text of each document, in UTF-8."""
    chunks = utf8_chunks(file, reading.encoding, translate_newlines=True)
    if reading.split == "file":
        document = _join(chunks, reading.max_bytes)
        yield document if isinstance(document, bytes) else _as_bad_document(document)
        return
    limit = records.MAX_RECORD_BYTES if reading.max_bytes else records.MAX_DOCUMENT_BYTES
    lines = (  # Files joined by cat keep their BOMs.
        line.removeprefix(codecs.BOM_UTF8) if isinstance(line, bytes) else line
        for line in bounded_lines(chunks, limit)
    )
    for is_blank, paragraph in groupby(lines, _is_blank):
        if is_blank:
            continue
        for text in paragraph if reading.split == "line" else [_join(paragraph, reading.max_bytes)]:
            yield text.removesuffix(b"\n") if isinstance(text, bytes) else _as_bad_document(text)


def _is_blank(line: bytes | BadRecord) -> bool:
    return isinstance(line, bytes) and (not line or line.isspace())


def _join(parts: Iterable[bytes | BadRecord], max_bytes: int | None) -> bytes | BadRecord:
    """Reads no further than --max-bytes needs, so the start of a document of any size can be scored."""
    document = BoundedBuffer()
    for part in parts:
        if isinstance(part, BadRecord):
            return part
        if document.size > records.MAX_DOCUMENT_BYTES + 1:
            return records.DOCUMENT_TOO_LONG
        document.write(part)
        if max_bytes and document.size > max_bytes + _LONGEST_CHARACTER:
            break
    return document.take()


def _as_bad_document(bad: BadRecord) -> BadRecord:
    return records.DOCUMENT_TOO_LONG if bad is records.RECORD_TOO_LONG else bad
