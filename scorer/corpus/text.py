"""Plain text: a document for each file, line or paragraph. Every line ending reads as a line feed."""

from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

from . import records
from .decoding import decoded, lines
from .records import TOO_LONG, Reading, Record, Unreadable, checked


def check(file: BinaryIO, reading: Reading) -> None:
    if "\0" in decoded(file, reading.encoding, newline=None).read(4096):
        raise Unreadable("it holds NUL bytes, so it is binary or UTF-16. For UTF-16 pass --encoding utf-16")


def read(file: BinaryIO, reading: Reading) -> Iterator[Record]:
    text = decoded(file, reading.encoding, newline=None)
    if reading.split == "file":
        whole = text.read(records.MAX_DOCUMENT + 1)
        yield checked(whole)
        return
    for blank, run in groupby(lines(text), key=lambda line: line is not None and line.isspace()):
        if blank:
            continue
        if reading.split == "paragraph":
            yield _joined(run)
        else:
            yield from (_joined(iter([line])) for line in run)


def stretches(file: BinaryIO, reading: Reading, chars: int) -> Iterator[Record]:
    """A file in parts, for sampling one that is a single document."""
    text = decoded(file, reading.encoding, newline=None)
    while part := text.read(chars):
        yield checked(part)


def _joined(run: Iterator[str | None]) -> Record:
    pieces, size = [], 0
    for line in run:
        if line is None or (size := size + len(line)) > records.MAX_DOCUMENT:
            return Record(error=TOO_LONG)
        pieces.append(line)
    return checked("".join(pieces).removesuffix("\n"))
