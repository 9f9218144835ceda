"""Finds the header, the delimiter and the quoting of a CSV or TSV file.

Only a sign in the file settles any of them. Where a file reads two ways, the user is asked for an option.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from ...options import ReadingOptions
from ..io.errors import AmbiguousError
from ..io.text_stream import NO_BOM
from .columns import find_column, missing_column_error

# For each delimiter, these are the first rows, each with the number of its last line.
_Tables = dict[str, list[tuple[list[str], int]]]

_DELIMITERS = ",;\t|"
NO_DELIMITER = "\udbff"  # No text holds it, so a file of one column keeps its commas.
_SEARCHED_ROWS = 50
_MANY_ROWS = 20  # So many lines that each have a row's tabs are rows, and not one cell.
_ESCAPE = re.compile(r'\\["\\]')
# Python's csv drops every backslash, but these writers leave some that escape nothing: those not in group 1.
_BACKSLASHES = {"backslash": re.compile(r'(\\["\\])|\\'), "r": re.compile(r'(\\")|\\')}


@dataclass(frozen=True)
class Dialect:
    """How a file is laid out."""

    delimiter: str
    names: list[str]
    header_lines: int = 0  # Titles above the header count too.
    # This is a value of --quoting. TSV and a lone column are written both ways, so it is None until a quote.
    quoting: str | None = "csv"
    is_spaced: bool = False  # A space follows each delimiter, and is no part of the cell.
    is_csv: bool = True  # Otherwise the file's name, or --format, says TSV.

    @property
    def has_escapes(self) -> bool:
        """Whether a backslash escapes a quote."""
        return self.quoting in _BACKSLASHES

    def reader(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        """Returns a csv.reader for this dialect."""
        if self.quoting in _BACKSLASHES:  # A generator would not go on after `lines` has raised an error.
            lines = map(partial(_BACKSLASHES[self.quoting].sub, lambda match: match[1] or "\\\\"), lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting in (None, "none") else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.has_escapes else None,
            skipinitialspace=self.is_spaced,
            strict=strict,
        )

    def is_header(self, cells: list[str]) -> bool:
        """Tells whether a row has the names of the columns, in any order."""
        return cells[0].strip() in self.names and sorted(map(str.strip, cells)) == sorted(self.names)

    def without_bom(self, line: str) -> str:
        """Drops a line's BOM if cat may have left it there. In a file with headers, any other BOM is text."""
        cells = next(self.reader([line[1:]], strict=False))
        return line[1:] if not self.header_lines or not cells or self.is_header(cells) else line

    def unquoted_cells(self, line: str) -> list[str] | None:
        """Returns a line as a whole row without quoting, if the file may be written so."""
        if self.has_escapes or self.delimiter not in ("\t", NO_DELIMITER):
            return None
        cells = line.rstrip("\r\n").split(self.delimiter)
        return cells if len(cells) == len(self.names) else None


def find_dialect(head: list[str], reading: ReadingOptions, is_csv: bool) -> Dialect:
    """Returns the dialect that a file's first lines show. Raises ColumnError if no column has the text."""
    if not any(line.strip(" \t\r\n,;") for line in head):
        return Dialect(",", [reading.text_column])
    tables = {delimiter: _first_rows(head, delimiter) for delimiter in reading.delimiter or _DELIMITERS}
    find_header = _fit_given_names if reading.column_names else _find_header
    delimiter, names, header_lines = find_header(tables, reading)
    header = head[header_lines - 1] if header_lines else ""
    if not reading.column_names:
        candidates = delimiter if reading.delimiter or len(names) > 1 else _DELIMITERS + " "
        body = head[header_lines:]
        if reading.quoting in _BACKSLASHES:
            body = [_ESCAPE.sub("", line) for line in body]
        for candidate in candidates:
            if _has_row_names(header, len(names), body, candidate, is_csv):
                delimiter = candidate
                names = ["", *names]
                break
    if len(names) == 1 and not reading.delimiter:
        delimiter = NO_DELIMITER
    quoting: str | None = reading.quoting
    if quoting == "auto":
        is_unknown = delimiter in ("\t", NO_DELIMITER) and not _quoted_cell(delimiter).search(header)
        quoting = None if is_unknown else "csv"
    is_spaced = not delimiter.isspace() and header.count(delimiter + " ") >= len(names) - 1 > 0
    return Dialect(delimiter, [name.strip() for name in names], header_lines, quoting, is_spaced, is_csv)


def _first_rows(lines: list[str], delimiter: str) -> list[tuple[list[str], int]]:
    """Returns the first rows that are not blank, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=not delimiter.isspace())
    rows = ((row, reader.line_num) for row in reader if any(map(str.strip, row)))
    return list(islice(rows, _SEARCHED_ROWS))


def _fit_given_names(tables: _Tables, reading: ReadingOptions) -> tuple[str, list[str], int]:
    """Returns the delimiter with which most rows fit --column-names, those names, and the lines to skip."""
    names = list(reading.column_names)
    if find_column(reading.text_column, names) is None:
        raise missing_column_error(reading.text_column, names)
    delimiter = max(tables, key=lambda delimiter: sum(len(row) == len(names) for row, _ in tables[delimiter]))
    # A header that lacks the cell for the rows' names is no row.
    return delimiter, names, sum(line for row, line in tables[delimiter][:1] if row == names[1:])


def _find_header(tables: _Tables, reading: ReadingOptions) -> tuple[str, list[str], int]:
    """Returns the delimiter, the cells and the last line of the row that names the text's column.

    Only titles, which are narrower rows, may lie above it. Of several such rows, one that is as wide as most
    below it wins, then the widest, and then the first.
    """
    headers = []
    all_rows = []
    for delimiter, rows in tables.items():
        widest_above = 0
        for index, (row, line) in enumerate(rows):
            below = rows[index + 1 :]
            fits_most = 2 * sum(len(other) == len(row) for other, _ in below) > len(below)
            rank = (fits_most, len(row), -line)
            is_below_titles = widest_above < _filled_width(row) or widest_above == 1 < len(row)
            if is_below_titles and find_column(reading.text_column, row) is not None:
                headers.append((rank, (delimiter, row, line)))
            all_rows.append((rank, (delimiter, row, line)))
            widest_above = max(widest_above, _filled_width(row))
    _, (delimiter, row, line) = max(headers or all_rows, key=lambda ranked: ranked[0])
    if headers:
        return delimiter, row, line
    hint = (
        " If the file has no header row, name its columns with --column-names. If a title is as wide as "
        "the header, remove it. See also --delimiter."
    )
    if "\0" in "".join(row):
        hint = f" It holds NUL bytes, so {NO_BOM}."
    raise missing_column_error(reading.text_column, row, hint)


def _filled_width(row: list[str]) -> int:
    """Returns how far a row's content goes. A lone cell is a title wherever it stands."""
    filled = [number for number, cell in enumerate(row, 1) if cell.strip()]
    return filled[-1] if len(filled) > 1 else 1


def _has_row_names(header: str, width: int, body: list[str], delimiter: str, is_csv: bool) -> bool:
    """Tells whether each row begins with a name that the header has no cell for, as R writes tables."""
    rows = [row for row, _ in _first_rows(body, delimiter)]
    row_names = {row[0] for row in rows}
    are_one_wider = all(len(row) == width + 1 for row in rows) and any(row[-1] for row in rows)
    if not are_one_wider or len(row_names) < len(rows):
        return False
    are_numbers = len(rows) > 1 and all(map(str.isdecimal, row_names))
    are_quoted = header.startswith('"') and body[0].startswith(f'"{rows[0][0]}"{delimiter}')
    if are_quoted or (delimiter == "\t" and are_numbers):
        return True
    if width == 1 and ((delimiter == "\t" and not is_csv) or (delimiter != " " and are_numbers)):
        raise AmbiguousError(
            f"its header has one cell, and each row two, divided by {delimiter!r}. If the first is the "
            f"row's name, pass --column-names row,{header.strip()}. Otherwise put the texts in quotes"
        )
    return False


def find_quoting(text: str, has_more: bool, dialect: Dialect) -> str:
    """Returns "csv" or "none" for TSV or a lone column, whichever leaves fewer bad rows in `text`.

    `text` is the lines from the first that holds a quote, and `has_more` tells that others follow.
    Raises AmbiguousError if the count does not settle it.
    """
    width = len(dialect.names)
    quoted_cell = _quoted_cell(dialect.delimiter)
    if has_more and quoted_cell.sub("", text + '"').count('"') < quoted_cell.sub("", text).count('"'):
        text += '"'  # The last cell goes on.
    if '"' not in quoted_cell.sub("", _ESCAPE.sub("", text)):
        refuse_escaped_quotes(text, dialect.delimiter)

    def is_bad_row(line: str) -> bool:
        return bool(line.strip()) and line.count(dialect.delimiter) + 1 != width

    def is_many_rows(cell: str) -> bool:
        lines = re.split(r"[\r\n]+", cell)
        return width > 1 and len(lines) >= _MANY_ROWS and not any(map(is_bad_row, lines[1:-1]))

    cells = [cell for cell in quoted_cell.findall(text) if not is_many_rows(cell)]
    if not cells:
        return "none"
    # No writer without quoting has a reason to double the quotes in a cell, or to write "" for no text.
    doubled = sum(cell == '""' or '""' in cell[1:-1] for cell in cells)
    bad_if_plain = doubled + sum(map(is_bad_row, re.split(r"[\r\n]", text)))
    quoted_rows = re.split(r"[\r\n]", quoted_cell.sub("cell", text))
    bad_if_quoted = sum(is_bad_row(row) or '"' in row for row in quoted_rows)
    expects_quoting = dialect.is_csv and width == 1
    if bad_if_quoted < bad_if_plain or (bad_if_quoted == bad_if_plain and (doubled or expects_quoting)):
        return "csv"
    # In a lone column, a cell of several lines is as many good rows, so the count tells nothing.
    is_uncounted = width == 1 and any("\n" in cell or "\r" in cell for cell in cells)
    if bad_if_plain < bad_if_quoted and not expects_quoting and not is_uncounted:
        return "none"
    raise AmbiguousError(
        f"the quotes in {cells[0][:40]!r} may enclose a cell, or belong to its text. "
        "Pass --quoting csv or --quoting none"
    )


def refuse_escaped_quotes(row: str, delimiter: str) -> None:
    """Raises AmbiguousError for a backslash before a quote, unless the row is standard CSV, as "C:\\" is."""
    if '\\"' in row and '"' in _quoted_cell(delimiter).sub("", row):
        raise AmbiguousError(
            'a backslash may escape its quotes, as in \\". If so, pass --quoting backslash, or --quoting r '
            "for R's write.table. If backslashes are text, pass --quoting csv or --quoting none"
        )


@cache
def _quoted_cell(delimiter: str) -> re.Pattern[str]:
    """Returns the pattern of a whole cell in quotes. Spaces may pad it, unless tabs or spaces delimit it."""
    inside = rf"[^{re.escape(delimiter)}\r\n]"
    padding = " *+" if delimiter.isprintable() and delimiter != " " else ""
    return re.compile(rf'(?<!{inside}){padding}"(?:[^"]++|"")*+"(?!{inside})')
