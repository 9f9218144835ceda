"""Finds the column that a user names.

The columns that travel with the text: the type of each, and its values as strings.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa

from ..arrow_utils import map_leaves, times_as_strings
from ..errors import InputError, escape_controls
from ..options import ReadingOptions
from .io.text_stream import decoded, escaped
from .records import Header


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


def list_names(names: Iterable[str]) -> str:
    return ", ".join(escape_controls(name[:40]) for name in list(dict.fromkeys(names))[:40]) or "none"


def missing_column(wanted: str, names: Iterable[str], hint: str = "") -> WrongColumn:
    return WrongColumn(
        f"has no column {wanted!r}; it has {list_names(names)}. Pass --text-column with one of them, "
        f"or leave the file out by naming the others with a glob.{hint}"
    )


def not_text(wanted: str, kind: object, hint: str = "") -> WrongColumn:
    return WrongColumn(
        f"has {kind} in column {wanted!r}, not text. Pass --text-column; a dotted path reaches into a value."
        + hint
    )


STRINGS = {pa.string(), pa.large_string(), pa.string_view()}
BINARIES = {pa.binary(), pa.large_binary(), pa.binary_view()}


def kept_types(
    headers: Sequence[Header], reading: ReadingOptions, settled: Mapping[str, pa.DataType] | None
) -> dict[str, pa.DataType]:
    """One type for each kept column, a string where the files disagree. `settled` ones cannot change."""
    types = {}
    for name in reading.keep_columns:
        found = [header.kept[name] for header in headers if name in header.kept]
        if settled is None and not found:
            names = list_names(each for header in headers for each in header.names)
            raise InputError(f"--keep-columns names {name!r}, but the inputs' first records have {names}.")
        untyped = [] if all(header.typed for header in headers) else [pa.string()]
        common = _common([*found, *untyped, *([settled[name]] if settled else [])])
        types[name] = settled[name] if settled else pa.string() if common == pa.null() else common
        if types[name] not in (common, pa.string()):
            raise InputError(
                f"The run keeps {name!r} as {types[name]}, and a new input needs {common}. Name a new folder."
            )
    return types


def _common(kinds: Sequence[pa.DataType]) -> pa.DataType:
    """A type that holds every value of each exactly."""
    known = [each for each in kinds if each != pa.null()]
    widens = any(all(map(alike, known)) for alike in (pa.types.is_signed_integer, pa.types.is_floating))
    try:
        schemas = [pa.schema({"column": each}) for each in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive" if widens else "default").types[0]
    except pa.ArrowException:
        return pa.string()


def as_kept(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A file does not promise that its strings are UTF-8. Bytes that are not become escapes."""
    return as_strings(column) if kind == pa.string() else map_leaves(column.cast(kind), _repaired)


def as_strings(column: pa.Array) -> pa.Array:
    """Valid strings from values of any type, with nested ones as JSON and invalid bytes as escapes."""
    return _at_once(column) or pa.array(_spelled(column, _escaped), pa.string())


def as_bytes(column: pa.Array) -> pa.Array:
    """Those of `as_strings`, but invalid bytes stay as they are."""
    if strings := _at_once(column):
        return strings.cast(pa.large_binary())
    marked = _spelled(column, lambda raw: raw.decode(errors="surrogateescape"))
    return pa.array([each and each.encode(errors="surrogateescape") for each in marked], pa.large_binary())


def _repaired(leaf: pa.Array) -> pa.Array:
    return as_strings(leaf).cast(leaf.type) if leaf.type in STRINGS else leaf


def _unchecked(leaf: pa.Array) -> pa.Array:
    return leaf.cast(pa.large_binary()) if leaf.type in STRINGS | BINARIES else leaf


def _at_once(column: pa.Array) -> pa.Array | None:
    if not isinstance(column.type, pa.BaseExtensionType) and not pa.types.is_nested(column.type):
        with suppress(pa.ArrowException):
            return _unchecked(column).cast(pa.string())
    return None


def _spelled(column: pa.Array, decode: Callable[[bytes], str]) -> list[str | None]:
    def spell(value: Any) -> str | None:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=spell)
        return decode(value) if isinstance(value, bytes) else None if value is None else str(value)

    return list(map(spell, map_leaves(column, lambda leaf: times_as_strings(_unchecked(leaf))).to_pylist()))


def _escaped(raw: bytes) -> str:
    with suppress(UnicodeDecodeError):
        return escaped(decoded(raw))
    return raw.decode(errors="backslashreplace")
