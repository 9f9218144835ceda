"""Whether quotes enclose the cells of CSV or TSV, and how a quote within a cell is written.

Only a sign in the file settles that. Where a file reads two ways, the user is asked for --quoting.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from .records import Ambiguous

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
        raise Ambiguous(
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
    raise Ambiguous(
        f"the quotes in {cells[0][:40]!r} may enclose a cell, or belong to its text. "
        "Pass --quoting csv or --quoting none"
    )


@cache
def _quoted_cell(delimiter: str) -> re.Pattern[str]:
    """A whole cell within quotes. Spaces may pad it, unless tabs or spaces are what delimits it."""
    inside = rf"[^{re.escape(delimiter)}\r\n]"
    padding = " *+" if delimiter.isprintable() and delimiter != " " else ""
    return re.compile(rf'(?<!{inside}){padding}{_QUOTED_TEXT}"(?!{inside})')
