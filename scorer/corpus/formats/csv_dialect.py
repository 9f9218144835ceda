"""How a CSV or TSV file is laid out, as its first lines tell.

Whether quotes enclose the cells of CSV or TSV, and how a quote within a cell is written.

Only a sign in the file settles that. Where a file reads two ways, the user is asked for --quoting.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from ...options import ReadingOptions
from ..columns import find_column, missing_column
from ..io.text_stream import NO_BOM
from ..records import AmbiguousError

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\udbff"  # No text holds it, so a file of one column keeps its commas.
_SEARCHED_ROWS = 50


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: Sequence[str]
    header_lines: int  # with any title above the header
    # A value of --quoting. TSV and a lone column are written both ways, so it is None until a first quote.
    quoting: str | None = "csv"
    spaced: bool = False  # A space follows each delimiter, and is no part of the cell.

    def reader(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        escapes = has_escapes(self.quoting)
        return csv.reader(
            with_plain_backslashes_doubled(lines, str(self.quoting)) if escapes else lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting in (None, "none") else csv.QUOTE_MINIMAL,
            escapechar="\\" if escapes else None,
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
        if has_escapes(self.quoting):
            return None
        cells = line.rstrip("\r\n").split(self.delimiter)
        return cells if self.delimiter in ("\t", _NO_DELIMITER) and len(cells) == len(self.names) else None


def find_dialect(head: list[str], reading: ReadingOptions, is_csv: bool) -> Dialect:
    tables = {each: _rows(head, each) for each in reading.delimiter or _DELIMITERS}
    if names := reading.column_names:
        if find_column(reading.text_column, names) is None:
            raise missing_column(reading.text_column, names)
        fitting = {each: sum(len(row) == len(names) for row, _ in rows) for each, rows in tables.items()}
        delimiter = max(fitting, key=fitting.__getitem__)
        # A header that lacks the cell for the rows' names is no row.
        header_lines = sum(line for row, line in tables[delimiter][:1] if row == names[1:])
    else:
        delimiter, names, header_lines = _find_header(tables, reading.text_column)
    header = head[header_lines - 1] if header_lines else ""
    if not reading.column_names:
        possible = reading.delimiter or (delimiter if len(names) > 1 else _DELIMITERS + " ")
        body = head[header_lines:]
        if has_escapes(reading.quoting):
            body = [ESCAPE.sub("", line) for line in body]
        after_row_names = _row_names_delimiter(header, len(names), body, possible, is_csv)
        if after_row_names:
            delimiter = after_row_names
            names = ["", *names]
    if len(names) == 1 and not reading.delimiter:
        delimiter = _NO_DELIMITER
    quoting: str | None = reading.quoting
    if quoting == "auto":
        is_open = delimiter in ("\t", _NO_DELIMITER) and not has_quoted_cell(header, delimiter)
        quoting = None if is_open else "csv"
    spaced = not delimiter.isspace() and header.count(delimiter + " ") >= len(names) - 1 > 0
    return Dialect(delimiter, [name.strip() for name in names], header_lines, quoting, spaced)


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


def _row_names_delimiter(
    header: str, width: int, body: list[str], delimiters: str, is_csv: bool
) -> str | None:
    """The delimiter, if each row begins with a name that the header has no cell for, as R writes tables."""
    for delimiter in delimiters:
        rows = [row for row, _ in _rows(body, delimiter)]
        if not rows or any(len(row) != width + 1 for row in rows) or not any(row[-1] for row in rows):
            continue
        row_names = {row[0] for row in rows}
        if len(row_names) < len(rows):
            continue
        are_numbers = len(rows) > 1 and all(map(str.isdecimal, row_names))
        if header[0] == body[0][0] == '"' and body[0].startswith(f'"{rows[0][0]}"{delimiter}'):
            return delimiter
        if delimiter == "\t" and are_numbers:
            return delimiter
        is_doubtful = (delimiter == "\t" and not is_csv) or (delimiter != " " and are_numbers)
        if width == 1 and is_doubtful:
            raise AmbiguousError(
                f"its header has one cell, and each row two, divided by {delimiter!r}. If the first is the "
                f"row's name, pass --column-names row,{header.strip()}. Otherwise put the texts in quotes"
            )
    return None


def _reach(row: list[str]) -> int:
    """How far a row's content goes. A lone cell is a title wherever it stands."""
    filled = [at for at, cell in enumerate(row, 1) if cell.strip()]
    return filled[-1] if len(filled) > 1 else 1


ESCAPED_QUOTE = '\\"'
ESCAPE = re.compile(r'\\["\\]')  # of a quote or of a backslash

# Python's csv drops every backslash, but these writers leave some that escape nothing.
_ESCAPES = {"backslash": re.compile(r'(\\["\\])|\\'), "r": re.compile(r'(\\")|\\')}
_LONGEST_DOUBT = 20  # So many lines that each have a row's tabs are rows, and not one cell.
_QUOTED_TEXT = r'"(?:[^"]++|"")*+'


def has_escapes(quoting: str | None) -> bool:
    return quoting in _ESCAPES


def with_plain_backslashes_doubled(lines: Iterable[str], quoting: str) -> Iterator[str]:
    """A map and no generator, so that it goes on after `lines` has raised an error."""
    escapes = _ESCAPES[quoting]
    return map(lambda line: escapes.sub(lambda match: match[1] or "\\\\", line), lines)  # noqa: C417


def has_quoted_cell(text: str, delimiter: str) -> bool:
    return bool(_quoted_cell(delimiter).search(text))


def refuse_escaped_quotes(row: str, delimiter: str) -> None:
    """In standard CSV a backslash may precede a quote, as in "C:\\", but only within a quoted cell."""
    if ESCAPED_QUOTE in row and '"' in _quoted_cell(delimiter).sub("", row):
        raise AmbiguousError(
            'a backslash may escape its quotes, as in \\". If so, pass --quoting backslash, or --quoting r '
            "for R's write.table. If backslashes are text, pass --quoting csv or --quoting none"
        )


def quoting_shown(text: str, is_cut: bool, delimiter: str, width: int, is_csv: bool) -> str:
    """Returns "csv" or "none" for TSV or a lone column, which are written both ways.

    `text` is the lines from the first that holds a quote. `is_cut` tells that more lines follow.
    """
    quoted_cell = _quoted_cell(delimiter)
    if is_cut and quoted_cell.sub("", text + '"').count('"') < quoted_cell.sub("", text).count('"'):
        text += '"'  # The last cell goes on.
    if '"' not in quoted_cell.sub("", ESCAPE.sub("", text)):
        refuse_escaped_quotes(text, delimiter)

    def faults(text: str, stray: str | None = None) -> int:
        lines = filter(str.strip, re.split(r"[\r\n]", text))
        return sum(line.count(delimiter) + 1 != width or bool(stray and stray in line) for line in lines)

    def is_many_rows(cell: str) -> bool:
        inner_lines = re.split(r"[\r\n]+", cell)[1:-1]
        return width > 1 and len(inner_lines) + 2 >= _LONGEST_DOUBT and not faults("\n".join(inner_lines))

    cells = [cell for cell in quoted_cell.findall(text) if not is_many_rows(cell)]
    if not cells:
        return "none"
    # No writer without quoting has a reason to double the quotes in a cell, or to write "" for no text.
    doubled = sum(cell == '""' or '""' in cell[1:-1] for cell in cells)
    faults_if_plain = faults(text) + doubled
    faults_if_quoted = faults(quoted_cell.sub("cell", text), '"')
    if faults_if_quoted < faults_if_plain or (faults_if_quoted == faults_if_plain and (doubled or is_csv)):
        return "csv"
    # In a lone column, a cell of several lines is as many good rows, so its faults tell nothing.
    is_uncounted = width == 1 and any("\n" in cell or "\r" in cell for cell in cells)
    if faults_if_plain < faults_if_quoted and not is_csv and not is_uncounted:
        return "none"
    raise AmbiguousError(
        f"the quotes in {cells[0][:40]!r} may enclose a cell, or belong to its text. "
        "Pass --quoting csv or --quoting none"
    )


@cache
def _quoted_cell(delimiter: str) -> re.Pattern[str]:
    """A whole cell within quotes. Spaces may pad it, unless tabs or spaces are what delimits it."""
    inside = rf"[^{re.escape(delimiter)}\r\n]"
    padding = " *+" if delimiter.isprintable() and delimiter != " " else ""
    return re.compile(rf'(?<!{inside}){padding}{_QUOTED_TEXT}"(?!{inside})')
