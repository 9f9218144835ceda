"""Tables for a terminal: figures in columns, and a text's tokens with their surprisal."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any

import click

from .terminal import printable

SHOWN_DOCUMENTS = 5
_SHOWN_GROUPS = 40
# These backgrounds go from white to red, each for 2 more bits. click drops them where stdout is no terminal.
_SHADES = (231, 224, 217, 210, 203, 196)


def table(rows: Sequence[Sequence[str]], words: int = 1) -> str:
    """Aligns the first `words` columns to the left, and the others to the right. No cell breaks its line."""
    rows = [[_fit_cell(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    styles = [f"{'<' if index < words else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in rows)


def number(value: float | None, style: str) -> str:
    """Formats a value by the format specification `style`, and None as a dash."""
    return "-" if value is None else format(value, style)


def document_cells(document: Mapping[str, Any]) -> list[str]:
    """Returns the cells that name a document: its file, its id and its row."""
    return [document["file"], document["id"] or "", str(document["row"])]


def largest_groups(sizes: Mapping[str, int]) -> tuple[list[str], str]:
    """Returns the sorted names of the groups to show, and a footnote for the table if there are more."""
    names = sorted(heapq.nlargest(_SHOWN_GROUPS, sizes, key=lambda name: sizes[name]))
    footnote = f"\nThese are the largest of {len(sizes):,} groups; --json has all."
    return names, footnote if len(sizes) > _SHOWN_GROUPS else ""


def token_table(strings: Sequence[str], log_probs: Sequence[float]) -> str:
    """Returns a line for each token, with its surprisal in bits and a background that darkens with it."""
    lines = ["  bits  token"]
    for text, log_prob in zip(strings, log_probs, strict=True):
        bits = abs(log_prob) / math.log(2)
        shown = repr(text) if text else "(part of the next character)"
        shade = _SHADES[min(int(bits / 2), len(_SHADES) - 1)]
        lines.append(f"{bits:6.2f}  " + click.style(shown, fg=16, bg=shade))
    return "\n".join(lines)


def _fit_cell(text: str) -> str:
    text = printable(text if len(text) <= 200 else text[:100] + text[-100:]).replace("\n", "\\n")
    return text if len(text) <= 48 else f"{text[:22]}...{text[-23:]}"
