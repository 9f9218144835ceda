"""Common Crawl's WET files: a document for each conversion record."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
from warcio.archiveiterator import WARCIterator

from . import records
from .columns import find_column, missing_column
from .decoding import File, as_file, chunks_of, escaped
from .reading import Reading
from .records import TOO_LONG, Header, Keep, Lot, Record, Unreadable, in_lots

_FIELDS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}

_Page = tuple[dict[str, str], bytes | None]  # its headers, and its text unless that is too long


def check(file: File, reading: Reading) -> Header:
    names = ["text", *_FIELDS]
    if find_column(reading.text_column, ["text"]) is None:
        raise missing_column(reading.text_column, ["text"])
    for headers, _ in islice(_pages(file), 1):
        names += headers
    return Header(names, {name: pa.string() for name in reading.columns if find_column(name, names)})


def read(file: File, reading: Reading, first: int = 0) -> Iterator[Lot]:
    return in_lots(_pages(file), partial(_record, reading.labels), lambda page: len(page[1] or b""))


def copy(file: File, reading: Reading, keep: Keep, out: File) -> None:
    """A record to each write, since each has a gzip member of its own. Those about the file all stay."""
    for each in WARCIterator(as_file(_strictly(file)), no_record_parse=True):
        if each.rec_type != "conversion" or keep(1)[0]:
            out.write(each.rec_headers.to_bytes() + each.raw_stream.read() + b"\r\n\r\n")


def _record(labels: list[str], page: _Page) -> Record:
    headers, text = page
    values = {name.casefold(): value for name, value in headers.items()}
    if text is not None and "text" in labels:
        values["text"] = text.decode(errors="backslashreplace")
    found = [values.get(_FIELDS.get(name.casefold(), name).casefold()) for name in labels]
    return Record(text, TOO_LONG if text is None else None, [each and escaped(each) for each in found])


def _pages(file: File) -> Iterator[_Page]:
    for each in WARCIterator(as_file(_strictly(file)), no_record_parse=True):
        if each.rec_type in ("request", "response"):
            raise Unreadable("it is a WARC file of raw pages. Score the WET file that has their text")
        if not each.rec_headers.get_header("Content-Length", "").isdecimal():
            raise Unreadable("a record has no length, so the file is cut short or damaged")
        if each.rec_type == "conversion":
            text = each.raw_stream.read() if each.length <= records.MAX_DOCUMENT else None
            if text is not None and len(text) < each.length:
                raise Unreadable("it ends in the middle of a record")
            yield dict(each.rec_headers.headers), text


def _strictly(file: File) -> Iterator[bytes]:
    """warcio would take a decompressor's EOFError for the file's proper end."""
    try:
        yield from chunks_of(file)
    except EOFError as error:
        raise Unreadable(str(error)) from None
