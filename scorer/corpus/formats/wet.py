"""Reads Common Crawl's WET files, in which each conversion record is a document."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import pyarrow as pa

from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import File
from .columns import Header, find_column, missing_column_error
from .records import CHUNK_BYTES, BadRecord, BoundedBuffer, Record, RecordChunk, in_chunks

if TYPE_CHECKING:
    from warcio.statusandheaders import StatusAndHeaders

_SHORT_NAMES = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
_PAGE_TYPE = "conversion"
_METADATA_TYPES = ("warcinfo", "metadata")
_LONGEST_LINE = 100  # This bounds the lines between records.

WarcRecord = tuple["StatusAndHeaders", bytes | BadRecord]  # These are the headers and the body.


def check(file: File, reading: ReadingOptions) -> Header:
    """Returns the text, the short names and the first page's WARC headers as the file's columns."""
    if find_column(reading.text_column, ["text"]) is None:
        raise missing_column_error(reading.text_column, ["text"])
    names = ["text", *_SHORT_NAMES]
    for headers, _ in islice(_pages(file), 1):
        names += [name for name, _ in headers.headers]
    return Header(names, {name: pa.string() for name in reading.columns if find_column(name, names)})


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    """Yields the file's pages."""
    return record_chunks(_pages(file), reading)


def record_chunks(pages: Iterator[WarcRecord], reading: ReadingOptions) -> Iterator[RecordChunk]:
    """Groups pages into chunks that can be parsed."""
    return in_chunks(pages, partial(_parse_page, reading.labels), _body_size, len(reading.labels))


def is_page(record: WarcRecord) -> bool:
    """Tells whether a record is a document, and not metadata."""
    return bool(record[0].get_header("WARC-Type") == _PAGE_TYPE)


def _parse_page(label_names: list[str], page: WarcRecord) -> Record:
    headers, body = page
    values = {name.casefold(): value for name, value in headers.headers}
    if isinstance(body, bytes) and "text" in label_names:
        values["text"] = body.decode(errors="backslashreplace")
    labels = [values.get(_SHORT_NAMES.get(name.casefold(), name).casefold()) for name in label_names]
    return Record(body, None, labels) if isinstance(body, bytes) else Record(None, body.error, labels)


def _body_size(page: WarcRecord) -> int:
    return len(page[1]) if isinstance(page[1], bytes) else 0


def _pages(file: File) -> Iterator[WarcRecord]:
    return filter(is_page, warc_records(file))


def warc_records(file: File) -> Iterator[WarcRecord]:
    """Yields every record. warcio's iterator takes a cut for the end, and reads on past a wrong length."""
    from warcio.recordloader import ArcWarcRecordLoader  # Other formats do not wait for this import.

    loader = ArcWarcRecordLoader()
    for line in iter(partial(file.readline, _LONGEST_LINE), b""):
        if line.isspace():
            continue
        record = loader.parse_record_stream(file, line, "warc", no_record_parse=True)
        if record.rec_type in ("request", "response"):
            raise UnreadableError("it is a WARC file of raw pages. Score the WET file that has their text")
        if not record.rec_headers.get_header("Content-Length", "").isdecimal():
            raise UnreadableError("a record has no length, so the file is cut short or damaged")
        if record.rec_type not in (_PAGE_TYPE, *_METADATA_TYPES):
            raise UnreadableError(f"a record's WARC-Type is {record.rec_type!r}, which no WET file has")
        body = BoundedBuffer()
        if record.length > body.limit:
            body.limit = 0  # None of it need be kept.
        for chunk in iter(partial(record.raw_stream.read, CHUNK_BYTES), b""):
            body.write(chunk)
        if record.raw_stream.tell() < record.length:
            raise UnreadableError("it ends in the middle of a record")
        if file.readline(_LONGEST_LINE).strip():
            raise UnreadableError("a record does not end where its Content-Length says")
        yield record.rec_headers, body.take()
