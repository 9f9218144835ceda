"""Figures in columns, for a terminal."""

from collections.abc import Sequence

from .terminal import printable

GROUPS = 40  # --json has them all.


def table(rows: Sequence[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns are set to the left. Each cell stays on its line."""
    rows = [[_cell(each) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            x.ljust(n) if at < words else x.rjust(n)
            for at, (x, n) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def number(value: float | None, style: str = ",.4f") -> str:
    return "-" if value is None else format(value, ".3g" if abs(value) >= 1e12 else style)


def span(interval: Sequence[float] | None, style: str = ",.4f") -> str:
    return "-" if interval is None else " to ".join(number(each, style) for each in interval)


def largest(sizes: dict[str, int]) -> tuple[list[str], str]:
    """The names to show, in order, and a line about any others."""
    names = sorted(sorted(sizes, key=lambda name: -sizes[name])[:GROUPS])
    return names, f"\nThese are the largest of {len(sizes):,} groups; --json has all." if len(
        sizes
    ) > GROUPS else ""


def _cell(text: str) -> str:
    text = printable(text[:200]).replace("\n", "\\n")
    return text if len(text) <= 48 else f"{text[:22]}...{text[-23:]}"
