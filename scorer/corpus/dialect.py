"""How a CSV or TSV file is laid out, as its first lines tell."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from .columns import find_column, missing_column
from .decoding import NO_BOM
from .reading import Reading

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\udbff"  # No text holds it, so a file of one column keeps its commas.
_SEARCHED_ROWS = 50
_QUOTED = re.compile(r'(?<![^\t\r\n])"(?:[^"]++|"")*+"(?![^\t\r\n])')  # A whole cell of TSV.


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: Sequence[str]
    header_lines: int  # with any title above the header
    # TSV is written both with CSV's quoting and with none. None where the first lines do not show which.
    quoted: bool | None = True
    spaced: bool = False  # A space follows each delimiter, and is no part of the cell.

    def reader(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoted is False else csv.QUOTE_MINIMAL,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def has_names(self, cells: list[str]) -> bool:
        """In any order."""
        return cells[0].strip() in self.names and sorted(map(str.strip, cells)) == sorted(self.names)

    def without_bom(self, line: str) -> str:
        """Files joined by cat keep their BOMs. Where they have headers, any other BOM is text."""
        if line[0] != "\ufeff":
            return line
        cells = next(self.reader([line[1:]], strict=False))
        return line[1:] if not self.header_lines or not cells or self.has_names(cells) else line

    def plain_cells(self, line: str) -> list[str] | None:
        """The line as a whole row without quoting, where the file may be written so."""
        cells = line.rstrip("\r\n").split(self.delimiter)
        return cells if self.delimiter in ("\t", _NO_DELIMITER) and len(cells) == len(self.names) else None


def find_dialect(head: list[str], reading: Reading) -> Dialect:
    tables = {each: _rows(head, each) for each in reading.delimiter or _DELIMITERS}
    if names := reading.column_names:
        if find_column(reading.text_column, names) is None:
            raise missing_column(reading.text_column, names)
        fitting = {each: sum(len(row) == len(names) for row, _ in rows) for each, rows in tables.items()}
        delimiter, header_lines = max(fitting, key=fitting.__getitem__), 0
    else:
        delimiter, names, header_lines = _find_header(tables, reading.text_column)
    if len(names) == 1 and not reading.delimiter:
        delimiter = _NO_DELIMITER
    header = head[header_lines - 1] if header_lines else ""
    quoted: bool | None = reading.quoting != "none"
    if delimiter == "\t" and reading.quoting == "auto" and not _QUOTED.search(header):
        quoted = _is_quoted(head[header_lines:], len(names))
    spaced = not delimiter.isspace() and header.count(delimiter + " ") >= len(names) - 1 > 0
    return Dialect(delimiter, [name.strip() for name in names], header_lines, quoted, spaced)


def _rows(head: list[str], delimiter: str) -> list[tuple[list[str], int]]:
    """The first rows that are not empty, each with the number of its last line."""
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=not delimiter.isspace())
    return list(
        islice(((row, reader.line_num) for row in reader if any(map(str.strip, row))), _SEARCHED_ROWS)
    )


def _find_header(tables: dict[str, list[tuple[list[str], int]]], wanted: str) -> tuple[str, list[str], int]:
    """The row that names the text column and has only titles above it: rows that end earlier."""
    headers, others = [], []
    for delimiter, rows in tables.items():
        widest_above = 0
        for at, (row, line) in enumerate(rows):
            below = rows[at + 1 :]
            agrees = 2 * sum(len(each) == len(row) for each, _ in below) > len(below)
            ranked = (agrees, len(row), -line), delimiter, row, line
            below_titles = widest_above < _reach(row) or (widest_above == 1 < len(row))
            if below_titles and find_column(wanted, row) is not None:
                headers.append(ranked)
            others.append(ranked)
            widest_above = max(widest_above, _reach(row))
    if not headers:
        _, _, row, _ = max(others, key=lambda each: each[0])
        hint = (
            " If the file has no header row, name its columns with --column-names. If a title is as wide as "
            "the header, remove it. See also --delimiter."
        )
        if "\0" in "".join(row):
            hint = f" It holds NUL bytes, so {NO_BOM}."
        raise missing_column(wanted, row, hint)
    _, delimiter, row, line = max(headers, key=lambda each: each[0])
    return delimiter, row, line


def _is_quoted(body: list[str], width: int) -> bool | None:
    """By which reading has fewer faults. Doubled quotes in a quoted cell are one in a plain reading."""

    def faults(text: str, stray: str | None) -> int:
        lines = filter(str.strip, re.split(r"[\r\n]", text))
        return sum(line.count("\t") + 1 != width or bool(stray and stray in line) for line in lines)

    text = "".join(body)
    doubled = sum('""' in cell[1:-1] for cell in _QUOTED.findall(text))
    plain = faults(text, None) + doubled
    quoted = faults(_QUOTED.sub("cell", text), '"')
    return quoted <= plain if plain != quoted or doubled else None


def _reach(row: list[str]) -> int:
    """How far a row's content goes. A lone cell is a title wherever it stands."""
    filled = [at for at, cell in enumerate(row, 1) if cell.strip()]
    return filled[-1] if len(filled) > 1 else 1
