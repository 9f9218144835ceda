"""The lines of CSV on their way to csv.reader, which can be looked ahead in and taken back."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from functools import partial

from .. import records
from ..io.text_stream import BoundedBuffer, Dropped, File, as_file, decoded, encoded, utf8
from ..records import UnreadableError
from .csv_dialect import Dialect, has_escapes

# csv.reader holds four bytes for each character of a cell. So a longer row is given to it in parts.
LONG_ROW = 1 << 20

_LINE_ENDS = ("\n", "\r")
_AHEAD_LINES, _AHEAD_CHARS = 1000, 1 << 18


class LongRow(Exception):
    """Interrupts csv.reader, so that `Lines.long_row` can take over."""


class Lines:
    """A line of more than LONG_ROW characters comes in pieces."""

    def __init__(self, file: File, encoding: str) -> None:
        text = io.TextIOWrapper(as_file(utf8(file, encoding)), "utf-8", "surrogatepass", newline="")
        self._unread = _pieces(text)
        self._again: deque[str] = deque()
        self._size = 0
        self._is_at_line_end = False  # while a long row is gathered
        self._credit = 1 << 20  # Keeps what is read again in proportion to the file.
        self.taken: list[str] = []  # the lines of the row that is being read
        self.dialect = Dialect(",", [], 0)

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        line = self._piece()
        if self.taken:
            self._size += len(line)
        else:
            line = self.dialect.without_bom(line)
            self._size = len(line)
        self.taken.append(line)
        if self._size > LONG_ROW:
            raise LongRow
        return line

    def ahead(self) -> tuple[list[str], bool]:
        """The next lines, which are still to be taken; and whether there may be more."""
        lines, is_cut = self._block()
        self._again.extendleft(reversed(lines))
        return lines, is_cut

    def skip(self, count: int) -> list[str]:
        return [self._piece() for _ in range(count)]

    def give_back(self, keeping: int) -> None:
        """Takes back all but so many lines of this row, such as those that a stray quote swallowed."""
        self._credit -= self._size
        if self._credit < 0:
            raise UnreadableError("too many of its quotes are unbalanced")
        lines = self.taken[keeping:]
        if self._size > LONG_ROW:
            lines = [piece for text in lines for piece in _pieces(io.StringIO(text, newline=""))]
        self._again.extendleft(reversed(lines))
        del self.taken[keeping:]

    def long_row(self) -> list[str] | Dropped:
        """Reads the row that raised LongRow to its end. Raises csv.Error as csv.reader would.

        Afterwards `taken` has the row's first line and, as one more, its other lines.
        """
        self._again.extendleft(reversed(self.taken))
        self.taken.clear()
        first_line = BoundedBuffer(records.MAX_RECORD)
        other_lines = BoundedBuffer(records.MAX_RECORD)
        self._is_at_line_end = False
        pieces = self._gathering(first_line, other_lines)
        is_malformed = False
        try:
            for _ in _row_parts(pieces, self.dialect):
                pass
        except csv.Error:
            is_malformed = True
            while not self._is_at_line_end and next(pieces, ""):
                pass
        self._size = first_line.size + other_lines.size
        may_hold_other_rows = is_malformed and other_lines.size > 0
        try:
            dropped = self._take_from(first_line) or self._take_from(other_lines)
            if not dropped and not is_malformed:
                return _cells(self.taken, self.dialect)
        except MemoryError:
            dropped = Dropped.NO_MEMORY
        if not dropped:
            raise csv.Error
        self.taken.clear()
        if may_hold_other_rows:
            raise UnreadableError("a quote is unbalanced, and the end of its row cannot be found")
        return dropped

    def _take_from(self, buffer: BoundedBuffer) -> Dropped | None:
        content = buffer.take()
        if isinstance(content, Dropped):
            return content
        if content:
            self.taken.append(decoded(content))
        return None

    def _gathering(self, first_line: BoundedBuffer, other_lines: BoundedBuffer) -> Iterator[str]:
        """Writes a row's pieces to the buffers, and gives those that may tell where the row ends."""
        buffer = first_line
        while True:
            lines, _ = self._block()
            if not lines:
                return
            # A row goes on after a line's end only within quotes, and only a lone quote can end those.
            joined = "".join(lines)
            undoubled = joined if has_escapes(self.dialect.quoting) else joined.replace('""', "")
            if self._is_at_line_end and joined.endswith(_LINE_ENDS) and '"' not in undoubled:
                other_lines.write(encoded(joined))
                continue
            self._again.extendleft(reversed(lines))
            for _ in lines:
                piece = self._piece()
                buffer.write(encoded(piece))
                self._is_at_line_end = piece.endswith(_LINE_ENDS)
                if self._is_at_line_end:
                    buffer = other_lines
                    other_lines.limit = records.MAX_RECORD - first_line.size
                yield piece

    def _block(self) -> tuple[list[str], bool]:
        lines: list[str] = []
        size = 0
        try:
            while len(lines) < _AHEAD_LINES and size < _AHEAD_CHARS:
                line = self._piece()
                lines.append(line)
                size += len(line)
        except StopIteration:
            return lines, False
        except Exception as error:  # The rows before the damage are still good.
            if not lines and not self.taken:
                raise
            self._unread = records.failing(error)
        return lines, True

    def _piece(self) -> str:
        if self._again:
            return self._again.popleft()
        piece = next(self._unread)
        self._credit += 8 * len(piece)
        return piece


def _pieces(text: io.TextIOBase) -> Iterator[str]:
    return iter(partial(text.readline, LONG_ROW + 1), "")


def _cells(texts: list[str], dialect: Dialect) -> list[str]:
    """The cells of a long row that is well formed."""
    stretches = (text[start : start + LONG_ROW] for text in texts for start in range(0, len(text), LONG_ROW))
    pieces = (piece for stretch in stretches for piece in io.StringIO(stretch, newline=""))
    cells: list[str] = []
    unfinished: list[str] = []
    for *finished, last in _row_parts(pieces, dialect):
        if finished:
            cells += ["".join([*unfinished, finished[0]]), *finished[1:]]
            unfinished.clear()
        unfinished.append(last)
    return [*cells, "".join(unfinished)]


def _row_parts(pieces: Iterator[str], dialect: Dialect) -> Iterator[list[str]]:
    """The cells of one row, a part at a time. A part's first cell goes on from the part before.

    Each part has a csv.reader of its own, which an opening character puts into the state that the last left.
    """
    pieces = _cut_after_plain_characters(pieces)
    is_in_quotes = False
    piece = ""

    def lines(opening: str) -> Iterator[str]:
        nonlocal is_in_quotes, piece
        size = 0
        is_in_quotes = opening == '"'
        for piece in pieces:
            is_in_quotes = False
            yield opening + piece
            is_in_quotes = True  # Otherwise the reader would not have asked for more.
            opening = ""
            size += len(piece)
            if size >= LONG_ROW:
                yield '"'
        if is_in_quotes:
            raise csv.Error

    opening = ""
    while True:
        cells = next(dialect.reader(lines(opening)), None)
        if cells is None:
            return
        cells = cells or [""]
        if opening == "x":
            cells[0] = cells[0][1:]
        yield cells
        if is_in_quotes:
            opening = '"'
        elif piece.endswith(_LINE_ENDS):
            return
        else:
            opening = "x" if cells[-1] else ""


def _cut_after_plain_characters(pieces: Iterator[str]) -> Iterator[str]:
    """What a quote or a backslash means depends on the character after it, so no piece ends in one."""
    held: list[str] = []
    for piece in pieces:
        plain = piece.rstrip('"\\')
        if plain:
            yield "".join([*held, plain]) if held else plain
            held.clear()
        if len(plain) < len(piece):
            held.append(piece[len(plain) :])
        if len(held) * LONG_ROW > records.MAX_RECORD + LONG_ROW:
            raise UnreadableError("the end of a record over the limit cannot be found")
    if held:
        yield "".join(held)
