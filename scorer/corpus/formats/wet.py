"""Common Crawl's WET files: a document for each conversion record."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
from warcio.recordloader import ArcWarcRecordLoader
from warcio.statusandheaders import StatusAndHeaders

from ...options import ReadingOptions
from .. import records
from ..columns import find_column, missing_column
from ..io.text_stream import BoundedBuffer, Dropped, File
from ..records import Header, Keep, Record, RecordChunk, UnreadableError, dropped_record, in_chunks

_FIELDS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}

_PAGE, _NOTES = "conversion", ("warcinfo", "metadata")
_LONGEST_LINE = 100  # Of those between records.

_Warc = tuple[StatusAndHeaders, bytes | Dropped]  # a record's headers and its body


def check(file: File, reading: ReadingOptions) -> Header:
    names = ["text", *_FIELDS]
    if find_column(reading.text_column, ["text"]) is None:
        raise missing_column(reading.text_column, ["text"])
    for headers, _ in islice(_pages(file), 1):
        names += [name for name, _ in headers.headers]
    return Header(names, {name: pa.string() for name in reading.columns if find_column(name, names)})


def read(file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
    parse = partial(_record, reading.labels)
    return in_chunks(_pages(file), parse, _size, len(reading.labels))


def copy(file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
    """A record to each write, since each has a gzip member of its own. Those about the file all stay."""
    for headers, body in _records(file):
        if headers.get_header("WARC-Type") in _NOTES or keep(1)[0]:
            if isinstance(body, Dropped):
                raise UnreadableError(dropped_record(body).error)
            out.write(headers.to_bytes() + body + b"\r\n\r\n")


def _record(labels: list[str], page: _Warc) -> Record:
    headers, text = page
    values = {name.casefold(): value for name, value in headers.headers}
    if isinstance(text, bytes) and "text" in labels:
        values["text"] = text.decode(errors="backslashreplace")
    found = [values.get(_FIELDS.get(name.casefold(), name).casefold()) for name in labels]
    if isinstance(text, Dropped):
        return dropped_record(text)._replace(labels=found)
    return Record(text, None, found)


def _size(page: _Warc) -> int:
    return len(page[1]) if isinstance(page[1], bytes) else 0


def _pages(file: File) -> Iterator[_Warc]:
    return (each for each in _records(file) if each[0].get_header("WARC-Type") == _PAGE)


def _records(file: File) -> Iterator[_Warc]:
    """warcio's own iterator takes a cut for the end, and reads on past a wrong length."""
    loader = ArcWarcRecordLoader()
    while line := file.readline(_LONGEST_LINE):
        if line.isspace():
            continue
        record = loader.parse_record_stream(file, line, "warc", no_record_parse=True)
        if record.rec_type in ("request", "response"):
            raise UnreadableError("it is a WARC file of raw pages. Score the WET file that has their text")
        if not record.rec_headers.get_header("Content-Length", "").isdecimal():
            raise UnreadableError("a record has no length, so the file is cut short or damaged")
        if record.rec_type not in (_PAGE, *_NOTES):
            raise UnreadableError(f"a record's WARC-Type is {record.rec_type!r}, which no WET file has")
        body = BoundedBuffer(records.MAX_RECORD if record.length <= records.MAX_RECORD else 0)
        while chunk := record.raw_stream.read(records.LOT_BYTES):
            body.write(chunk)
        if record.raw_stream.tell() < record.length:
            raise UnreadableError("it ends in the middle of a record")
        if file.readline(_LONGEST_LINE).strip():
            raise UnreadableError("a record does not end where its Content-Length says")
        yield record.rec_headers, body.take()
