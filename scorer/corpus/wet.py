"""Common Crawl's WET files: a document for each conversion record."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
from warcio.recordloader import ArcWarcRecordLoader
from warcio.statusandheaders import StatusAndHeaders

from . import records
from .columns import find_column, missing_column
from .reading import Reading
from .records import RECORD_TOO_LONG, Header, Keep, Lot, Record, Unreadable, in_lots
from .streams import File

_FIELDS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}

_PAGE, _NOTES = "conversion", ("warcinfo", "metadata")
_LONGEST_LINE = 100  # Of those between records.

_Warc = tuple[StatusAndHeaders, bytes | None]  # a record's headers, and its body unless that is too long


def check(file: File, reading: Reading) -> Header:
    names = ["text", *_FIELDS]
    if find_column(reading.text_column, ["text"]) is None:
        raise missing_column(reading.text_column, ["text"])
    for headers, _ in islice(_pages(file), 1):
        names += [name for name, _ in headers.headers]
    return Header(names, {name: pa.string() for name in reading.columns if find_column(name, names)})


def read(file: File, reading: Reading, first: int = 0) -> Iterator[Lot]:
    parse = partial(_record, reading.labels)
    return in_lots(_pages(file), parse, lambda page: len(page[1] or b""), len(reading.labels))


def copy(file: File, reading: Reading, keep: Keep, out: File) -> None:
    """A record to each write, since each has a gzip member of its own. Those about the file all stay."""
    for headers, body in _records(file):
        if headers.get_header("WARC-Type") in _NOTES or keep(1)[0]:
            if body is None:
                raise Unreadable(RECORD_TOO_LONG)
            out.write(headers.to_bytes() + body + b"\r\n\r\n")


def _record(labels: list[str], page: _Warc) -> Record:
    headers, text = page
    values = {name.casefold(): value for name, value in headers.headers}
    if text is not None and "text" in labels:
        values["text"] = text.decode(errors="backslashreplace")
    found = [values.get(_FIELDS.get(name.casefold(), name).casefold()) for name in labels]
    return Record(text, RECORD_TOO_LONG if text is None else None, found)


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
            raise Unreadable("it is a WARC file of raw pages. Score the WET file that has their text")
        if not record.rec_headers.get_header("Content-Length", "").isdecimal():
            raise Unreadable("a record has no length, so the file is cut short or damaged")
        if record.rec_type not in (_PAGE, *_NOTES):
            raise Unreadable(f"a record's WARC-Type is {record.rec_type!r}, which no WET file has")
        body = record.raw_stream.read() if record.length <= records.MAX_RECORD else None
        while record.raw_stream.read(records.LOT_BYTES):
            pass
        if record.raw_stream.tell() < record.length:
            raise Unreadable("it ends in the middle of a record")
        if file.readline(_LONGEST_LINE).strip():
            raise Unreadable("a record does not end where its Content-Length says")
        yield record.rec_headers, body
