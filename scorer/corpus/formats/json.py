"""Finds where the records of a JSON file begin and end: lines, an array's elements, or indented objects.

json_records.py then parses each alone, so a bad one fails its own row and a file of any size streams.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import NO_BOM, File, utf8_chunks
from . import json_records
from .columns import Header
from .records import BadRecord, BoundedBuffer, RecordChunk, bounded_lines

Layout = Literal["lines", "array", "objects"]

# A token is a bracket, a comma or a string. Group 1 is set if the chunk ends in the string, or in an escape.
TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|(\\?)\Z)|[][{},]', re.DOTALL)
_BETWEEN_VALUES = (b"", codecs.BOM_UTF8)
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class JsonReader:
    """The reader of JSON and of JSONL. Either suffix is found on files of either layout."""

    not_lines: re.Pattern[bytes]  # A file that begins so does not have a record on each line.

    def check(self, file: File, reading: ReadingOptions) -> Header:
        """Returns the fields of the first records."""
        return json_records.find_header(self.raw_records(file, reading), reading)

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        """Yields the file's records."""
        return json_records.record_chunks(self.raw_records(file, reading), reading)

    def holds_lines(self, head: bytes, reading: ReadingOptions) -> bool:
        """Tells from a file's first bytes whether its records are its lines."""
        return not self.not_lines.match(head.removeprefix(codecs.BOM_UTF8))

    def raw_records(self, file: File, reading: ReadingOptions) -> Iterator[bytes | BadRecord]:
        """Yields the JSON of each record."""
        layout, chunks = self.find_layout(utf8_chunks(file, reading.encoding), reading)
        return split_records(layout, chunks)

    def find_layout(self, chunks: Iterator[bytes], reading: ReadingOptions) -> tuple[Layout, Iterator[bytes]]:
        """Returns how a file holds its records, and its chunks again. None but the last may end in a CR."""
        head = b""
        for chunk in chunks:
            head += chunk
            if len(head) >= _HEAD_BYTES or len(head.lstrip()) >= 8:
                break
        if b"\0" in head[:2] and b"\0" in head[2:4]:
            raise UnreadableError(NO_BOM)
        chunks = chain([head], chunks)
        if self.holds_lines(head, reading):
            return "lines", map(_with_line_feeds, chunks)
        return "array" if head.lstrip().startswith(b"[") else "objects", chunks


JSON = JsonReader(re.compile(rb"\s*(\[|\{\s*[\r\n])"))
# Here only indenting tells, since a first line may be damaged, or an array that is no record.
JSONL = JsonReader(re.compile(rb"\s*(\[\s*[\r\n]|\{\s*[\r\n][ \t])"))


def split_records(layout: Layout, chunks: Iterable[bytes]) -> Iterator[bytes | BadRecord]:
    """Yields the JSON of each record in the chunks that `find_layout` has returned."""
    if layout == "lines":
        return filter(None, map(line_content, bounded_lines(chunks)))
    return _top_level_values(chunks)


def line_content(line: bytes | BadRecord) -> bytes | BadRecord:
    """Returns the record on a line with the line's ending, or no bytes if the line is blank."""
    if isinstance(line, BadRecord):
        return line
    line = line.removeprefix(codecs.BOM_UTF8)  # Files joined by cat keep their BOMs.
    return b"" if line.isspace() else line


def _with_line_feeds(chunk: bytes) -> bytes:
    """A lone CR ends a line too, where a record follows it. One byte is found much sooner than two."""
    return chunk.replace(b"\r{", b"\n{") if b"\r" in chunk else chunk


def _top_level_values(chunks: Iterable[bytes]) -> Iterator[bytes | BadRecord]:
    """Yields the elements of each top-level array, and each top-level object."""
    buffer = BoundedBuffer()  # It has the part of the current value that lay in earlier chunks.
    depth = 0
    in_array = False
    carry = b""  # This reopens a string that the last chunk cut. It is in the buffer already.
    for chunk in chunks:
        start = len(carry)
        chunk = carry + chunk
        carry = b""
        for token in TOKEN.finditer(chunk):
            position = token.start()
            symbol = chunk[position]
            if not depth:
                if symbol not in b"[{" or _finish(buffer, chunk[start:position]) not in _BETWEEN_VALUES:
                    raise UnreadableError("its JSON is malformed")
                in_array = symbol == ord("[")
                depth = 1
                start = position + 1 if in_array else position
            elif token[1] is not None:
                carry = b'"' + token[1]
            elif symbol in b"[{":
                depth += 1
            elif depth > 1:
                depth -= 1 if symbol in b"]}" else 0
            elif symbol in b"]}" or (in_array and symbol == ord(",")):
                value = _finish(buffer, chunk[start : position if in_array else position + 1])
                if value:
                    yield value
                depth = 1 if symbol == ord(",") else 0
                start = position + 1
        buffer.write(chunk[start:] if buffer.size else chunk[start:].lstrip())
    if depth or _finish(buffer, b""):
        raise UnreadableError("its JSON is cut short or malformed")


def _finish(buffer: BoundedBuffer, end: bytes) -> bytes | BadRecord:
    """Empties the buffer. Returns its bytes and `end` as one value, without the white space around it."""
    if not buffer.size and len(end) <= buffer.limit:
        return end.strip()
    buffer.write(end.rstrip())  # To strip only the whole value would copy it.
    value = buffer.take()
    return value.strip() if isinstance(value, bytes) else value
