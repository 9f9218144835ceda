"""Feeds lines to csv.reader so that a stray quote swallows no rows, and a huge row takes bounded memory."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from functools import partial

from ..io.errors import UnreadableError
from ..io.text_stream import File, as_file, decode_utf8, encode_utf8, utf8_chunks
from . import records
from .csv_dialect import Dialect
from .records import BadRecord, BoundedBuffer

# csv.reader takes four bytes for each character of a cell, so a longer row is given to it in chunks.
LONG_ROW_CHARS = 1 << 20

_LINE_ENDS = ("\n", "\r")
_PEEK_LINES = 1000
_PEEK_CHARS = 1 << 18


class LongRow(Exception):
    """The exception that interrupts csv.reader, so that `LineReader.read_long_row` can take over."""


class LineReader(Iterator[str]):
    """A file's lines, which can be peeked at and unread. A long line comes in chunks."""

    def __init__(self, file: File, encoding: str) -> None:
        text = io.TextIOWrapper(as_file(utf8_chunks(file, encoding)), "utf-8", "surrogatepass", newline="")
        self.dialect = Dialect(",", [])
        self.row: list[str] = []  # These are the lines of the current row. The caller clears them.
        self._row_size = 0
        self._from_file = _lines_of(text)
        self._pending: deque[str] = deque()  # These lines were peeked at or unread.
        self._reread_budget = 1 << 20  # It grows with the file, so that reading takes linear time.
        self._is_at_line_end = False  # This is kept only while a long row is read.

    def __next__(self) -> str:
        line = self._next_line()
        if not self.row:
            self._row_size = 0
            if line[0] == "\ufeff":
                line = self.dialect.without_bom(line)
        self.row.append(line)
        self._row_size += len(line)
        if self._row_size > LONG_ROW_CHARS:
            raise LongRow
        return line

    def peek(self) -> tuple[list[str], bool]:
        """Returns the next lines without consuming them, and whether there may be more."""
        lines: list[str] = []
        size = 0
        has_more = True
        try:
            while len(lines) < _PEEK_LINES and size < _PEEK_CHARS:
                lines.append(self._next_line())
                size += len(lines[-1])
        except StopIteration:
            has_more = False
        except Exception as error:  # The rows before the damage are still good.
            if not lines and not self.row:
                raise
            self._from_file = records.deferred_error(error)
        self._pending.extendleft(reversed(lines))
        return lines, has_more

    def skip(self, count: int) -> list[str]:
        """Consumes and returns so many of the lines that have been peeked at."""
        return [self._pending.popleft() for _ in range(count)]

    def unread(self, keep: int) -> None:
        """Puts back all but `keep` lines of the current row, such as those that a stray quote swallowed."""
        self._reread_budget -= self._row_size
        if self._reread_budget < 0:
            raise UnreadableError("too many of its quotes are unbalanced")
        lines = self.row[keep:]
        if self._row_size > LONG_ROW_CHARS:
            lines = [line for text in lines for line in _lines_of(io.StringIO(text, newline=""))]
        self._pending.extendleft(reversed(lines))
        del self.row[keep:]

    def read_long_row(self) -> list[str] | BadRecord:
        """Returns the cells of the row that raised LongRow, or raises csv.Error as csv.reader would.

        Afterwards `row` has the row's first line and, as one more item, its other lines.
        """
        self._pending.extendleft(reversed(self.row))
        self.row.clear()
        first_line = BoundedBuffer()
        other_lines = BoundedBuffer()
        is_well_formed = self._scan_row(self._buffered_chunks(first_line, other_lines))
        self._row_size = first_line.size + other_lines.size
        may_hold_other_rows = not is_well_formed and other_lines.size > 0
        try:
            failure = self._add_to_row(first_line) or self._add_to_row(other_lines)
            if not failure and is_well_formed:
                return _long_row_cells(self.row, self.dialect)
        except MemoryError:
            failure = records.NO_MEMORY
        if not failure:
            raise csv.Error
        self.row.clear()
        if may_hold_other_rows:
            raise UnreadableError("a quote is unbalanced, and the end of its row cannot be found")
        return failure

    def _scan_row(self, chunks: Iterator[str]) -> bool:
        """Consumes a row, or a malformed one up to the end of a line. Tells whether it is well formed."""
        self._is_at_line_end = False
        try:
            for _ in _parse_in_parts(chunks, self.dialect):
                pass
        except csv.Error:
            while not self._is_at_line_end and next(chunks, ""):
                pass
            return False
        return True

    def _add_to_row(self, buffer: BoundedBuffer) -> BadRecord | None:
        content = buffer.take()
        if isinstance(content, BadRecord):
            return content
        if content:
            self.row.append(decode_utf8(content))
        return None

    def _buffered_chunks(self, first_line: BoundedBuffer, other_lines: BoundedBuffer) -> Iterator[str]:
        """Writes a row's chunks to the buffers, and yields those that may tell where the row ends."""
        buffer = first_line
        while lines := self.peek()[0]:
            # A row goes on after a line's end only within quotes, and only a lone quote can end those.
            text = "".join(lines)
            undoubled = text if self.dialect.has_escapes else text.replace('""', "")
            if self._is_at_line_end and text.endswith(_LINE_ENDS) and '"' not in undoubled:
                other_lines.write(encode_utf8(text))
                self.skip(len(lines))
                continue
            for _ in lines:
                chunk = self._next_line()
                buffer.write(encode_utf8(chunk))
                self._is_at_line_end = chunk.endswith(_LINE_ENDS)
                if self._is_at_line_end:
                    buffer = other_lines
                    other_lines.limit = first_line.limit - first_line.size
                yield chunk

    def _next_line(self) -> str:
        if self._pending:
            return self._pending.popleft()
        line = next(self._from_file)
        self._reread_budget += 8 * len(line)
        return line


def _lines_of(text: io.TextIOBase) -> Iterator[str]:
    return iter(partial(text.readline, LONG_ROW_CHARS + 1), "")


def _long_row_cells(texts: list[str], dialect: Dialect) -> list[str]:
    step = LONG_ROW_CHARS
    slices = (text[start : start + step] for text in texts for start in range(0, len(text), step))
    chunks = (line for text in slices for line in io.StringIO(text, newline=""))
    cells: list[str] = []
    unfinished: list[str] = []
    for *finished, last in _parse_in_parts(chunks, dialect):
        if finished:
            cells += ["".join([*unfinished, finished[0]]), *finished[1:]]
            unfinished.clear()
        unfinished.append(last)
    return [*cells, "".join(unfinished)]


def _parse_in_parts(chunks: Iterator[str], dialect: Dialect) -> Iterator[list[str]]:
    """Yields the cells of one row, a part at a time. A part's first cell goes on from the part before.

    Each part has a csv.reader of its own. An opening character puts that into the state that the last one
    left: a quote into a quoted cell, and an x into an unquoted one.
    """
    chunks = _cut_after_plain_characters(chunks)
    is_in_quotes = False
    chunk = ""

    def lines(opening: str) -> Iterator[str]:
        nonlocal is_in_quotes, chunk
        size = 0
        is_in_quotes = opening == '"'
        for chunk in chunks:
            is_in_quotes = False
            yield opening + chunk
            is_in_quotes = True  # Otherwise the reader would not have asked for more.
            opening = ""
            size += len(chunk)
            if size >= LONG_ROW_CHARS:
                yield '"'
        if is_in_quotes:
            raise csv.Error

    opening = ""
    while (cells := next(dialect.reader(lines(opening)), None)) is not None:
        cells = cells or [""]
        if opening == "x":
            cells[0] = cells[0][1:]
        yield cells
        if is_in_quotes:
            opening = '"'
        elif chunk.endswith(_LINE_ENDS):
            return
        else:
            opening = "x" if cells[-1] else ""


def _cut_after_plain_characters(chunks: Iterator[str]) -> Iterator[str]:
    """Lets no chunk end in a quote or a backslash, since the next character decides what that means."""
    pending: list[str] = []
    for chunk in chunks:
        plain = chunk.rstrip('"\\')
        if plain:
            yield "".join([*pending, plain])
            pending.clear()
        if len(plain) < len(chunk):
            pending.append(chunk[len(plain) :])
        if len(pending) * LONG_ROW_CHARS > records.MAX_RECORD_BYTES + LONG_ROW_CHARS:
            raise UnreadableError("the end of a record over the limit cannot be found")
    if pending:
        yield "".join(pending)
