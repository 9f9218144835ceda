"""Plain text and source code: a document for each file, line or paragraph.

Every line ending reads as a line feed.
"""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from ...options import ReadingOptions
from .. import records
from ..io.text_stream import NO_BOM, BoundedBuffer, Dropped, File, as_file, chunks_of, like, lines, utf8
from ..records import TOO_LONG, Header, Keep, Record, RecordChunk, UnreadableError, dropped_record, in_chunks

_LONGEST_CHARACTER = 4


def check(file: File, reading: ReadingOptions) -> Header:
    if b"\0" in as_file(utf8(file, reading.encoding)).read1(4096):
        raise UnreadableError(f"it holds NUL bytes, so {NO_BOM}")
    return Header([], {})


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    return in_chunks(_documents(file, reading), Record, len, 0)


def copy(file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
    if reading.split == "file":
        out.writelines(chunks_of(file) if keep(1)[0] else ())
        return
    file, write = like(file, reading.encoding, out)
    for document in _documents(file, replace(reading, max_bytes=None)):
        if keep(1)[0]:
            if isinstance(document, Record):
                raise UnreadableError(document.error)
            write(document + (b"\n" if reading.split == "line" else b"\n\n"))


def _documents(file: File, reading: ReadingOptions) -> Iterator[bytes | Record]:
    chunks = utf8(file, reading.encoding, line_feeds=True)
    if reading.split == "file":
        whole = _joined(chunks, reading.max_bytes)
        yield whole if isinstance(whole, bytes) else _failed(whole)
        return
    limit = records.MAX_RECORD if reading.max_bytes else records.MAX_DOCUMENT_BYTES
    # Files joined by cat keep their BOMs.
    found = (
        line.removeprefix(codecs.BOM_UTF8) if isinstance(line, bytes) else line
        for line in lines(chunks, limit)
    )
    for blank, run in groupby(
        found, key=lambda line: isinstance(line, bytes) and (not line or line.isspace())
    ):
        if blank:
            continue
        for document in run if reading.split == "line" else [_joined(run, reading.max_bytes)]:
            yield document.removesuffix(b"\n") if isinstance(document, bytes) else _failed(document)


def _joined(parts: Iterable[bytes | Dropped], max_bytes: int | None) -> bytes | Dropped:
    """Reads no further than --max-bytes needs, so the start of a document of any size can be scored."""
    whole = BoundedBuffer(records.MAX_RECORD)
    for part in parts:
        if isinstance(part, Dropped):
            return part
        if whole.size > records.MAX_DOCUMENT_BYTES + 1:
            return Dropped.TOO_LONG
        whole.write(part)
        if max_bytes and whole.size > max_bytes + _LONGEST_CHARACTER:
            break
    return whole.take()


def _failed(cause: Dropped) -> Record:
    return dropped_record(cause, TOO_LONG)
