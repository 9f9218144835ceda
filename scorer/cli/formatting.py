"""Figures in columns, for a terminal.

A text's tokens with their surprisal, for a terminal.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any

import click

from .terminal import printable

DOCUMENTS = 5  # shown of a list of them
_GROUPS = 40


def table(rows: Sequence[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns are set to the left. Each cell stays on its line."""
    rows = [[_cell(each) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    styles = [f"{'<' if at < words else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in rows)


def number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def place(document: Mapping[str, Any]) -> list[str]:
    """The cells for its file, id and row."""
    return [document["file"], document["id"] or "", str(document["row"])]


def largest(sizes: Mapping[str, int]) -> tuple[list[str], str]:
    """The names to show, in order, and a line about any others."""
    names = sorted(heapq.nlargest(_GROUPS, sizes, key=lambda name: sizes[name]))
    rest = f"\nThese are the largest of {len(sizes):,} groups; --json has all."
    return names, rest if len(sizes) > _GROUPS else ""


def _cell(text: str) -> str:
    text = printable(text if len(text) <= 200 else text[:100] + text[-100:]).replace("\n", "\\n")
    return text if len(text) <= 48 else f"{text[:22]}...{text[-23:]}"


# Backgrounds from white to red, each for 2 more bits. click drops them where stdout is no terminal.
_SHADES = (231, 224, 217, 210, 203, 196)


def token_table(strings: Sequence[str], log_probs: Sequence[float]) -> str:
    lines = ["  bits  token"]
    for text, log_prob in zip(strings, log_probs, strict=True):
        bits = abs(log_prob) / math.log(2)
        shown = repr(text) if text else "(part of the next character)"
        lines.append(
            f"{bits:6.2f}  " + click.style(shown, fg=16, bg=_SHADES[min(int(bits / 2), len(_SHADES) - 1)])
        )
    return "\n".join(lines)
