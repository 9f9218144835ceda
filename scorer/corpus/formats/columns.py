"""The columns of a file, and how the one that a user names is found among them."""

import shlex
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from ...errors import InputError, escape_controls

STRINGS = {pa.string(), pa.large_string(), pa.string_view()}
BINARIES = {pa.binary(), pa.large_binary(), pa.binary_view()}


class Header(NamedTuple):
    """The columns that the start of a file shows."""

    names: list[str]
    kept: dict[str, pa.DataType]  # These are the types of those of `ReadingOptions.columns` that it has.
    is_typed: bool = False  # Otherwise all values are strings, also in columns that first appear later.


class ColumnError(InputError):
    """A file lacks a column that an option names. The message is to follow the file's name."""


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """Returns the exact name, or else the only one that differs in letter case or surrounding spaces."""
    similar = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if similar.count(wanted) == 1:
        return wanted
    return similar[0] if len(similar) == 1 else None


@lru_cache(256)
def split_path(path: str, names: tuple[str, ...]) -> tuple[str, str] | None:
    """Returns the one of `names` that a dotted path begins with, and the rest. A name may hold dots."""
    dots = [index for index, character in enumerate(path) if character == "."]
    for end in (len(path), *dots):
        name = find_column(path[:end], names)
        if name is not None:
            return name, path[end + 1 :]
    return None


def list_names(names: Iterable[str]) -> str:
    """Returns the first of some columns' names, as a list for a message."""
    return ", ".join(escape_controls(name[:40]) for name in list(dict.fromkeys(names))[:40]) or "none"


def missing_column_error(wanted: str, names: Iterable[str], hint: str = "") -> ColumnError:
    """Returns the error for a file that has no column for the text."""
    return ColumnError(
        f"has no column {wanted!r}; it has {list_names(names)}. Pass --text-column with one of them, "
        f"or leave the file out by naming the others with a glob.{hint}"
    )


def conversation_column_error(wanted: str, found: str) -> ColumnError:
    """Returns the error for a file that lacks the column `wanted`, and has conversations in another."""
    name = escape_controls(found[:40])
    return ColumnError(
        f"has no column {wanted!r}, but it has conversations in {name!r}. To score the assistant's turns in "
        f"them, pass --text-column {shlex.quote(name)}"
    )


def not_text_error(wanted: str, kind: object, hint: str = "") -> ColumnError:
    """Returns the error for a file whose column for the text holds values of another kind."""
    advice = "Pass --text-column; a dotted path reaches into a value."
    return ColumnError(f"has {kind} in column {wanted!r}, not text. {advice}{hint}")
