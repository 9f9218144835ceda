"""Finds the column that a user names."""

from collections.abc import Iterable
from functools import lru_cache

from ..errors import InputError, one_line


class WrongColumn(InputError):
    """The message goes on from the file's name."""


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """The exact name, or else the only one that differs in letter case or surrounding spaces."""
    close = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return wanted if close.count(wanted) == 1 else close[0] if len(close) == 1 else None


@lru_cache(256)
def first_step(path: str, names: tuple[str, ...]) -> tuple[str, str] | None:
    """The one of `names` that a dotted path begins with, and the rest of the path. A name may hold dots."""
    for end in (len(path), *(at for at, each in enumerate(path) if each == ".")):
        if (name := find_column(path[:end], names)) is not None:
            return name, path[end + 1 :]
    return None


def listed(names: Iterable[str]) -> str:
    return ", ".join(one_line(name[:40]) for name in list(dict.fromkeys(names))[:40]) or "none"


def missing_column(wanted: str, names: Iterable[str], hint: str = "") -> WrongColumn:
    return WrongColumn(
        f"has no column {wanted!r}; it has {listed(names)}. Pass --text-column with one of them, "
        f"or leave the file out by naming the others with a glob.{hint}"
    )


def not_text(wanted: str, kind: object, hint: str = "") -> WrongColumn:
    return WrongColumn(
        f"has {kind} in column {wanted!r}, not text. Pass --text-column; a dotted path reaches into a value."
        + hint
    )
