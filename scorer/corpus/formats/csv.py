"""CSV and TSV. Cells are strings, taken as they are."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from ...options import ReadingOptions
from ..columns import find_column
from ..io.text_stream import Dropped, File, encoded, escaped, like
from ..records import (
    MAX_RECORD,
    AmbiguousError,
    Header,
    Keep,
    Record,
    RecordChunk,
    UnreadableError,
    dropped_record,
    in_chunks,
)
from .csv_dialect import Dialect, find_dialect, quoting_shown, refuse_escaped_quotes
from .csv_lines import Lines, LongRow

_HEADER_AGAIN = "the row repeats the header. If it is a text, remove the header and pass --column-names"


@dataclass(frozen=True)
class Delimited:
    is_csv: bool  # Otherwise it is TSV. The header tells the delimiter of both.

    def check(self, file: File, reading: ReadingOptions) -> Header:
        lines, _ = self._open(file, reading)
        names = lines.dialect.names
        self._check_quoting(lines, reading)
        kept = [name for name in reading.columns if find_column(name, names) is not None]
        return Header(list(map(escaped, names)), dict.fromkeys(kept, pa.string()))

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        lines, _ = self._open(file, reading)
        names = lines.dialect.names
        text, *labels = (
            None if (name := find_column(wanted, names)) is None else names.index(name)
            for wanted in (reading.text_column, *reading.labels)
        )

        def record(cells: list[str]) -> Record:
            found = [None if at is None or at >= len(cells) else cells[at] for at in labels]
            return Record(encoded(cells[text or 0]), None, found)

        return in_chunks(self._rows(lines, reading), record, lambda cells: sum(map(len, cells)), len(labels))

    def copy(self, file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
        file, write = like(file, reading.encoding, out)
        lines, header = self._open(file, reading)
        write(encoded("".join(header)))
        for _ in self._rows(lines, reading):
            if keep(1)[0]:
                write(encoded("".join(lines.taken)))

    def _open(self, file: File, reading: ReadingOptions) -> tuple[Lines, list[str]]:
        """The lines below the header, and those up to its last."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))  # It has no limit by reader.
        lines = Lines(file, reading.encoding)
        head, _ = lines.ahead()
        if any(line.strip(" \t\r\n,;") for line in head):
            lines.dialect = find_dialect(head, reading, self.is_csv)
        else:
            lines.dialect = Dialect(",", [reading.text_column], 0)
        return lines, lines.skip(lines.dialect.header_lines)

    def _check_quoting(self, lines: Lines, reading: ReadingOptions) -> None:
        """Raises Ambiguous if the first rows read two ways, so that no run is begun that must be given up."""
        head, _ = lines.ahead()
        if reading.quoting != "auto" or not any('"' in line for line in head):
            return
        left = len(head)
        try:
            for _ in self._parsed(lines, may_ask=True):
                left -= max(len(lines.taken), 1)
                if left <= 0:
                    return
        except AmbiguousError:
            raise
        except Exception:  # The rows before any damage are still good, and the run reports it.
            return

    def _rows(self, lines: Lines, reading: ReadingOptions) -> Iterator[list[str] | Record]:
        """With each row, `lines.taken` has its lines."""
        dialect = lines.dialect
        names = list(dialect.names)
        least = max(at for at, name in enumerate(names, 1) if name)
        for cells in self._parsed(lines, may_ask=reading.quoting == "auto"):
            if isinstance(cells, Record):
                yield cells
                continue
            if len(names) == 1:
                if lines.taken[0].isspace():
                    continue
                if dialect.header_lines and cells == names:
                    yield Record(error=_HEADER_AGAIN)
                    continue
            elif not any(map(str.strip, cells)):
                continue
            elif dialect.has_names(cells):
                if list(map(str.strip, cells)) == names:
                    continue  # The header of a file joined on by cat.
                raise UnreadableError("a second header has the columns in another order")
            if len(cells) >= least and not any(cells[len(names) :]):
                yield cells
            elif plain := dialect.plain_cells(lines.taken[0]):
                lines.give_back(keeping=1)
                yield plain
            else:
                yield Record(error=f"the row has {len(cells)} cell(s), and the header {len(names)}")

    def _parsed(self, lines: Lines, may_ask: bool) -> Iterator[list[str] | Record]:
        """The cells of each row, however many. Quoting that is still open is settled at the first quote."""
        dialect = lines.dialect
        reader = dialect.reader(lines)
        taken = lines.taken
        width = len(dialect.names)
        while True:
            taken.clear()
            cells: list[str] | Dropped | None = None
            try:
                try:
                    cells = next(reader)
                except LongRow:
                    if dialect.quoting or '"' not in taken[0]:
                        cells = lines.long_row()
            except StopIteration:
                return
            except csv.Error:
                pass
            if isinstance(cells, Dropped):
                yield dropped_record(cells)
                continue
            if dialect.quoting is None and '"' in taken[0]:
                ahead, is_cut = lines.ahead()
                text = "".join([*taken, *ahead])
                shown = quoting_shown(text, is_cut, dialect.delimiter, width, self.is_csv and width == 1)
                lines.give_back(keeping=0)
                lines.dialect = dialect = replace(dialect, quoting=shown)
                reader = dialect.reader(lines)
                continue
            if may_ask and dialect.quoting == "csv" and (len(taken) > 1 or "\\" in taken[0]):
                refuse_escaped_quotes("".join(taken), dialect.delimiter)
            if cells is None:
                lines.give_back(keeping=1)
                yield dialect.plain_cells(taken[0]) or Record(error="the row has an unbalanced quote")
            else:
                yield cells


CSV = Delimited(is_csv=True)
TSV = Delimited(is_csv=False)
