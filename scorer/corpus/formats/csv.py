"""Reads CSV and TSV. Cells are strings, and are taken as they are.

Python's csv.reader parses. csv_dialect.py finds its settings, and csv_lines.py feeds it.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from ...options import ReadingOptions
from ..io.errors import AmbiguousError, UnreadableError
from ..io.text_stream import File, encode_utf8, escape_surrogates
from .columns import Header, find_column
from .csv_dialect import find_dialect, find_quoting, refuse_escaped_quotes
from .csv_lines import LineReader, LongRow
from .records import MAX_RECORD_BYTES, BadRecord, Record, RecordChunk, in_chunks

_UNBALANCED_QUOTE = BadRecord(error="the row has an unbalanced quote")
_REPEATED_HEADER = BadRecord(
    error="the row repeats the header. If it is a text, remove the header and pass --column-names"
)


@dataclass(frozen=True)
class CsvReader:
    """The reader of CSV and of TSV. In both, the header tells the delimiter."""

    is_csv: bool

    def check(self, file: File, reading: ReadingOptions) -> Header:
        """Returns the header's columns. Raises AmbiguousError if the first rows read two ways."""
        lines, _ = self.open(file, reading)
        names = lines.dialect.names
        _check_quoting(lines, reading)
        kept = [name for name in reading.columns if find_column(name, names) is not None]
        return Header(list(map(escape_surrogates, names)), dict.fromkeys(kept, pa.string()))

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        """Yields the rows below the header."""
        lines, _ = self.open(file, reading)
        return record_chunks(data_rows(lines, reading), lines.dialect.names, reading)

    def open(self, file: File, reading: ReadingOptions) -> tuple[LineReader, str]:
        """Returns the lines below the header, and the text before them."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))  # No reader has its own limit.
        lines = LineReader(file, reading.encoding)
        head, _ = lines.peek()
        lines.dialect = find_dialect(head, reading, self.is_csv)
        return lines, "".join(lines.skip(lines.dialect.header_lines))


CSV = CsvReader(is_csv=True)
TSV = CsvReader(is_csv=False)


def record_chunks(
    rows: Iterator[list[str] | BadRecord], names: list[str], reading: ReadingOptions
) -> Iterator[RecordChunk]:
    """Groups rows of cells, under the columns `names`, into chunks that can be parsed."""
    found = (find_column(wanted, names) for wanted in (reading.text_column, *reading.labels))
    text_index, *indices = (None if name is None else names.index(name) for name in found)

    def parse(cells: list[str]) -> Record:
        labels = [None if index is None or index >= len(cells) else cells[index] for index in indices]
        return Record(encode_utf8(cells[text_index or 0]), None, labels)

    return in_chunks(rows, parse, lambda cells: sum(map(len, cells)), len(indices))


def _check_quoting(lines: LineReader, reading: ReadingOptions) -> None:
    """Parses the first rows, so that no run is begun that an AmbiguousError would soon end."""
    head, _ = lines.peek()
    if reading.quoting != "auto" or not any('"' in line for line in head):
        return
    lines_left = len(head)
    try:
        for _ in _all_rows(lines, may_ask=True):
            lines_left -= max(len(lines.row), 1)
            if lines_left <= 0:
                return
    except AmbiguousError:
        raise
    except Exception:  # The rows before any damage are still good, and the run reports it.
        return


def data_rows(lines: LineReader, reading: ReadingOptions) -> Iterator[list[str] | BadRecord]:
    """Yields the cells of each row that is not blank or a header, while `lines.row` has its lines."""
    dialect = lines.dialect
    names = dialect.names
    fewest_cells = max(count for count, name in enumerate(names, 1) if name)
    for cells in _all_rows(lines, may_ask=reading.quoting == "auto"):
        if isinstance(cells, BadRecord):
            yield cells
            continue
        if len(names) == 1:
            if lines.row[0].isspace():
                continue
            if dialect.header_lines and cells == names:
                yield _REPEATED_HEADER
                continue
        elif not any(map(str.strip, cells)):
            continue
        elif dialect.is_header(cells):
            if list(map(str.strip, cells)) == names:
                continue  # Files joined by cat keep their headers.
            raise UnreadableError("a second header has the columns in another order")
        if len(cells) >= fewest_cells and not any(cells[len(names) :]):
            yield cells
            continue
        unquoted = dialect.unquoted_cells(lines.row[0])
        if unquoted:
            lines.unread(keep=1)
        yield unquoted or BadRecord(error=f"the row has {len(cells)} cell(s), and the header {len(names)}")


def _all_rows(lines: LineReader, may_ask: bool) -> Iterator[list[str] | BadRecord]:
    """Yields the cells of each row, however many. Quoting that is unknown is found at the first quote."""
    dialect = lines.dialect
    reader = dialect.reader(lines)
    row = lines.row
    while True:
        row.clear()
        cells: list[str] | BadRecord | None = None  # It stays None if the row is malformed.
        try:
            try:
                cells = next(reader)
            except LongRow:
                if dialect.quoting or '"' not in row[0]:
                    cells = lines.read_long_row()
        except StopIteration:
            return
        except csv.Error:
            pass
        if isinstance(cells, BadRecord):
            yield cells
        elif dialect.quoting is None and '"' in row[0]:
            ahead, has_more = lines.peek()
            quoting = find_quoting("".join([*row, *ahead]), has_more, dialect)
            lines.unread(keep=0)
            lines.dialect = dialect = replace(dialect, quoting=quoting)
            reader = dialect.reader(lines)
        else:
            if may_ask and dialect.quoting == "csv" and (len(row) > 1 or "\\" in row[0]):
                refuse_escaped_quotes("".join(row), dialect.delimiter)
            if cells is None:  # Only the first line fails, and the others are read again.
                lines.unread(keep=1)
                cells = dialect.unquoted_cells(row[0]) or _UNBALANCED_QUOTE
            yield cells
