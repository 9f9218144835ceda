"""Finds where the records of a JSON file begin and end: lines, an array's elements, or indented objects.

json_records.py then parses each alone, so a bad one fails its own row and a file of any size streams.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import NO_BOM, File, encoding_writer, utf8_chunks
from . import json_records
from .columns import Header
from .records import BadRecord, BoundedBuffer, Keep, RecordChunk, bounded_lines

# A token is a bracket, a comma or a string. Group 1 is set if the chunk ends in the string, or in an escape.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|(\\?)\Z)|[][{},]', re.DOTALL)
_BETWEEN_VALUES = (b"", codecs.BOM_UTF8)
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class JsonReader:
    """The reader of JSON and of JSONL. Either suffix is found on files of either layout."""

    not_lines: re.Pattern[bytes]  # A file that begins so does not have a record on each line.

    def check(self, file: File, reading: ReadingOptions) -> Header:
        """Returns the fields of the first records."""
        _, raws = self._open(file, reading)
        return json_records.find_header(raws, reading)

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        """Yields the file's records."""
        _, raws = self._open(file, reading)
        return json_records.record_chunks(raws, reading)

    def copy(self, file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
        """Writes the records to keep in the file's own layout."""
        file, write = encoding_writer(file, reading.encoding, out)
        head, raws = self._open(file, reading)
        has_lines = self.holds_lines(head, reading)
        is_array = not has_lines and head.lstrip().startswith(b"[")
        separator = b",\n" if is_array else b"\n"
        if is_array:
            write(b"[\n")
        for index, raw in enumerate(raw for raw in raws if keep(1)[0] and isinstance(raw, bytes)):
            write(separator + raw if index and not has_lines else raw)
        if not has_lines:
            write(b"\n]\n" if is_array else b"\n")

    def holds_lines(self, head: bytes, reading: ReadingOptions) -> bool:
        """Tells from a file's first bytes whether its records are its lines."""
        return not self.not_lines.match(head.removeprefix(codecs.BOM_UTF8))

    def _open(self, file: File, reading: ReadingOptions) -> tuple[bytes, Iterator[bytes | BadRecord]]:
        """Returns the file's first bytes, and all of its records."""
        chunks = utf8_chunks(file, reading.encoding)
        head = b""
        for chunk in chunks:
            head += chunk
            if len(head) >= _HEAD_BYTES or len(head.lstrip()) >= 8:
                break
        if b"\0" in head[:2] and b"\0" in head[2:4]:
            raise UnreadableError(NO_BOM)
        if not self.holds_lines(head, reading):
            return head, _top_level_values(chain([head], chunks))
        # A lone CR ends a line too, where a record follows it. No chunk of `utf8_chunks` ends in one.
        mended = (chunk.replace(b"\r{", b"\n{") for chunk in chain([head], chunks))
        return head, filter(None, map(_line_content, bounded_lines(mended)))


JSON = JsonReader(re.compile(rb"\s*(\[|\{\s*[\r\n])"))
# Here only indenting tells, since a first line may be damaged, or an array that is no record.
JSONL = JsonReader(re.compile(rb"\s*(\[\s*[\r\n]|\{\s*[\r\n][ \t])"))


def _line_content(line: bytes | BadRecord) -> bytes | BadRecord:
    if isinstance(line, BadRecord):
        return line
    line = line.removeprefix(codecs.BOM_UTF8)  # Files joined by cat keep their BOMs.
    return b"" if line.isspace() else line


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
        for token in _TOKEN.finditer(chunk):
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
