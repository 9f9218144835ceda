"""Copies the documents of plain text and of WET files. Neither has a place for scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...options import ReadingOptions
from ..formats import text, wet
from ..formats.records import BadRecord, Record, in_chunks
from ..io.errors import UnreadableError
from ..io.text_stream import File, as_file, chunks_of, encoding_writers
from .copies import DROPPED, Chunks, Copies, NoRoomError, counted_chunk


def copy_text(file: File, reading: ReadingOptions, copies: Copies) -> Chunks:
    """Writes the documents to their copies, in full even if only their starts were scored."""
    if reading.split != "file":
        yield from in_chunks(_copy_documents(file, reading, copies), Record, len, labels=0)
        return
    chunks = _copy_file(file, copies)
    yield from text.read(as_file(chunks), reading) if copies.is_checked else [counted_chunk(1)]
    for _ in chunks:
        pass


def copy_wet(file: File, reading: ReadingOptions, copies: Copies) -> Chunks:
    """Writes each page to its copy, and the metadata to all. Each write becomes one gzip member."""

    def copied_pages() -> Iterator[wet.WarcRecord]:
        routes = copies.one_by_one()
        for record in wet.warc_records(file):
            headers, body = record
            outs = copies.files
            if wet.is_page(record):
                target, _ = next(routes)
                outs = [] if target == DROPPED else [outs[target]]
                yield record
            for out in outs:
                out.write(headers.to_bytes() + _content(body) + b"\r\n\r\n")

    yield from wet.record_chunks(copied_pages(), reading)


def check_room(file: File, reading: ReadingOptions, names: Sequence[str]) -> None:
    """Raises NoRoomError."""
    raise NoRoomError("only JSON, Parquet, Arrow, CSV and TSV have fields to add to")


def _copy_file(file: File, copies: Copies) -> Iterator[bytes]:
    """Yields each chunk of a file that is one document, once it is written."""
    (target,) = copies.targets
    for chunk in chunks_of(file):
        if target != DROPPED:
            copies.files[target].write(chunk)
        yield chunk


def _copy_documents(file: File, reading: ReadingOptions, copies: Copies) -> Iterator[bytes | BadRecord]:
    """Yields each line or paragraph once it is written."""
    file, writers = encoding_writers(file, reading.encoding, copies.files)
    ending = b"\n" if reading.split == "line" else b"\n\n"
    documents = text.documents(file, replace(reading, max_bytes=None))
    for document, (target, _) in zip(documents, copies.one_by_one(), strict=False):
        if target != DROPPED:
            writers[target](_content(document) + ending)
        yield document


def _content(document: bytes | BadRecord) -> bytes:
    if isinstance(document, BadRecord):
        raise UnreadableError(document.error)
    return document
