"""CSV and TSV. Cells are strings, taken as they are."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain

import pyarrow as pa

from . import records
from .columns import find_column
from .decoding import encoded, escaped, like, utf8
from .dialect import Dialect, find_dialect
from .reading import Reading
from .records import RECORD_TOO_LONG, Header, Keep, Lot, Record, Unreadable, in_lots
from .streams import File, as_file

_HEAD_LINES, _HEAD_CHARS = 1000, 1 << 18
_HEADER_AGAIN = "the row repeats the header. If it is a text, remove the header and pass --column-names"
_LONGEST_DOUBT = 20  # So many lines that each have a row's tabs are rows, and not one cell.


def check(file: File, reading: Reading) -> Header:
    dialect, _, _ = _open(file, reading)
    kept = [name for name in reading.columns if find_column(name, dialect.names) is not None]
    return Header(list(map(escaped, dialect.names)), dict.fromkeys(kept, pa.string()))


def read(file: File, reading: Reading, first: int = 0) -> Iterator[Lot]:
    dialect, _, lines = _open(file, reading)
    text, *labels = (
        None if (name := find_column(wanted, dialect.names)) is None else dialect.names.index(name)
        for wanted in (reading.text_column, *reading.labels)
    )

    def record(cells: list[str]) -> Record:
        found = [None if at is None or at >= len(cells) else cells[at] for at in labels]
        return Record(encoded(cells[text or 0]), None, found)

    rows = _rows(_Lines(lines, dialect), dialect)
    return in_lots(rows, record, lambda cells: sum(map(len, cells)), len(labels))


def copy(file: File, reading: Reading, keep: Keep, out: File) -> None:
    file, write = like(file, reading.encoding, out)
    dialect, header, lines = _open(file, reading)
    write(encoded("".join(header)))
    for _ in _rows(source := _Lines(lines, dialect), dialect):
        if keep(1)[0]:
            write(encoded("".join(source.taken)))


def _open(file: File, reading: Reading) -> tuple[Dialect, list[str], Iterator[str]]:
    """The dialect, the lines up to the header's last, and those below."""
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_RECORD))  # It has no limit by reader.
    text = io.TextIOWrapper(as_file(utf8(file, reading.encoding)), "utf-8", "surrogatepass", newline="")
    lines = iter(partial(text.readline, records.MAX_RECORD + 1), "")
    head: list[str] = []
    size, rest = 0, lines
    try:
        while len(head) < _HEAD_LINES and size < _HEAD_CHARS and (line := next(lines, "")):
            head.append(line)
            size += len(line)
    except Exception as error:  # The rows before the damage are still good.
        if not head:
            raise
        rest = _failing(error)
    if not any(line.strip(" \t\r\n,;") for line in head):
        return Dialect(",", [reading.text_column], 0), [], rest
    dialect = find_dialect(head, reading)
    return dialect, head[: dialect.header_lines], chain(iter(head[dialect.header_lines :]), rest)


def _failing(error: Exception) -> Iterator[str]:
    yield from ()
    raise error


class _TooLong(Exception):
    pass


class _Lines:
    """Feeds csv.reader, and takes back the lines that a stray quote made it swallow."""

    def __init__(self, lines: Iterator[str], dialect: Dialect) -> None:
        self._lines, self._dialect = lines, dialect
        self._again: deque[str] = deque()
        self._size = 0
        self._credit = 1 << 20  # Keeps what is read again in proportion to the file.
        self.taken: list[str] = []

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._again:
            line = self._again.popleft()
        else:
            line = next(self._lines)
            line = line if self.taken else self._dialect.without_bom(line)
            self._credit += 8 * len(line)
        self._size = len(line) + (self._size if self.taken else 0)
        self.taken.append(line)
        if self._size > records.MAX_RECORD:
            raise _TooLong
        if len(self.taken) == _LONGEST_DOUBT and self.in_doubt:
            raise csv.Error
        return line

    @property
    def in_doubt(self) -> bool:
        """Whether the lines of this record would all be good rows in a file without quoting."""
        dialect = self._dialect
        return dialect.quoted is None and len(self.taken) > 1 and all(map(dialect.plain_cells, self.taken))

    def give_back_all_but_first(self) -> None:
        self._credit -= self._size
        if self._credit < 0:
            raise Unreadable("too many of its quotes are unbalanced")
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _rows(source: _Lines, dialect: Dialect) -> Iterator[list[str] | Record]:
    """With each row, `source.taken` has its lines."""
    names = list(dialect.names)
    least = max(at for at, name in enumerate(names, 1) if name)
    reader = dialect.reader(source)
    while True:
        source.taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except _TooLong:
            yield Record(error=RECORD_TOO_LONG)
            raise Unreadable("the end of a record over the limit cannot be found") from None
        except csv.Error:
            source.give_back_all_but_first()
            yield dialect.plain_cells(source.taken[0]) or Record(error="the row has an unbalanced quote")
            continue
        if source.in_doubt:
            raise Unreadable(
                f"{len(source.taken)} lines may be one row with a quoted cell, or rows with stray quotes. "
                "Pass --quoting csv or --quoting none"
            )
        if len(names) == 1:
            if source.taken[0].isspace():
                continue
            if dialect.header_lines and cells == names:
                yield Record(error=_HEADER_AGAIN)
                continue
        elif not any(map(str.strip, cells)):
            continue
        elif dialect.has_names(cells):
            if list(map(str.strip, cells)) == names:
                continue  # The header of a file joined on by cat.
            raise Unreadable("a second header has the columns in another order")
        if len(cells) >= least and not any(cells[len(names) :]):
            yield cells
        elif plain := dialect.plain_cells(source.taken[0]):
            source.give_back_all_but_first()
            yield plain
        else:
            yield Record(error=f"the row has {len(cells)} cell(s), and the header {len(names)}")
