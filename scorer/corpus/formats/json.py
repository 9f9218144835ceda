"""Where the records of a JSON file begin and end: lines, the elements of an array, or indented objects.

Each is then parsed alone, so a bad one fails its own row and a file of any size streams.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from ...options import ReadingOptions
from .. import records
from ..io.text_stream import NO_BOM, BoundedBuffer, Dropped, File, like, lines, utf8
from ..records import Header, Keep, Record, RecordChunk, UnreadableError, dropped_record, in_chunks
from . import json_records

# A string, which may be cut by the chunk's end, even inside an escape; or a mark of structure.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|(\\?)\Z)|[][{},]', re.DOTALL)
_HEAD = 4096


@dataclass(frozen=True)
class Json:
    not_lines: re.Pattern[bytes]  # how a file begins whose records are not its lines

    def check(self, file: File, reading: ReadingOptions) -> Header:
        _, raws = self._open(file, reading)
        are_strings, raws = json_records.look_for_strings(raws)
        return json_records.header(raws, reading, are_strings)

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        _, raws = self._open(file, reading)
        are_strings, raws = json_records.look_for_strings(raws)
        parse = partial(json_records.record, reading.text_column, reading.labels, are_strings)
        return in_chunks(raws, parse, len, len(reading.labels))

    def copy(self, file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
        file, write = like(file, reading.encoding, out)
        head, raws = self._open(file, reading)
        kept = (raw for raw in raws if keep(1)[0] and isinstance(raw, bytes))
        if self.holds_lines(head):
            opening = between = closing = b""
        elif head.lstrip().startswith(b"["):
            opening, between, closing = b"[\n", b",\n", b"\n]\n"
        else:
            opening, between, closing = b"", b"\n", b"\n"
        write(opening)
        for number, raw in enumerate(kept):
            write(between + raw if number else raw)
        write(closing)

    def holds_lines(self, head: bytes) -> bool:
        return not self.not_lines.match(head.removeprefix(codecs.BOM_UTF8))

    def _open(self, file: File, reading: ReadingOptions) -> tuple[bytes, Iterator[bytes | Record]]:
        """The file's start, and its records."""
        chunks, head = utf8(file, reading.encoding), b""
        while len(head) < _HEAD and len(head.lstrip()) < 8 and (chunk := next(chunks, None)) is not None:
            head += chunk
        if b"\0" in head[:2] and b"\0" in head[2:4]:
            raise UnreadableError(NO_BOM)
        if self.holds_lines(head):
            # A lone CR ends a line too, where a record follows it. No chunk of `utf8` ends in one.
            mended = (chunk.replace(b"\r{", b"\n{") for chunk in chain([head], chunks))
            return head, filter(None, map(_line, lines(mended, records.MAX_RECORD)))
        return head, _values(chain([head], chunks))


JSON = Json(re.compile(rb"\s*(\[|\{\s*[\r\n])"))
# Only by its indenting, since a first line may be damaged, or an array that is no record.
JSONL = Json(re.compile(rb"\s*(\[\s*[\r\n]|\{\s*[\r\n][ \t])"))


def _line(line: bytes | Dropped) -> bytes | Record:
    if isinstance(line, Dropped):
        return dropped_record(line)
    line = line.removeprefix(codecs.BOM_UTF8)  # Files joined by cat keep their BOMs.
    return b"" if line.isspace() else line


def _values(chunks: Iterable[bytes]) -> Iterator[bytes | Record]:
    """The elements of each top-level array, and each top-level object."""
    held = BoundedBuffer(records.MAX_RECORD)
    depth = 0
    in_array, carry = False, b""

    def finished(last: bytes) -> bytes | Record:
        if not held.size and len(last) <= held.limit:
            return last.strip()
        # Stripping it all at the end would copy it.
        held.write(last.rstrip())
        whole = held.take()
        return whole.strip() if isinstance(whole, bytes) else dropped_record(whole)

    for chunk in chunks:
        start = len(carry)  # The carry reopens a string that the last chunk cut, and is held already.
        chunk = carry + chunk
        carry = b""
        for token in _TOKEN.finditer(chunk):
            mark, at = chunk[token.start()], token.start()
            if not depth:
                if mark not in b"[{" or finished(chunk[start:at]) not in (b"", codecs.BOM_UTF8):
                    raise UnreadableError("its JSON is malformed")
                in_array = mark == ord("[")
                depth, start = 1, at + in_array
            elif token[1] is not None:
                carry = b'"' + token[1]
            elif mark in b"[{":
                depth += 1
            elif depth > 1:
                depth -= mark in b"]}"
            elif mark in b"]}" or (in_array and mark == ord(",")):
                if value := finished(chunk[start : at + (not in_array)]):
                    yield value
                depth, start = int(mark == ord(",")), at + 1
        held.write(chunk[start:] if held.size else chunk[start:].lstrip())
    if depth or finished(b""):
        raise UnreadableError("its JSON is cut short or malformed")
