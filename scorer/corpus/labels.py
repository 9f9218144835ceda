"""The columns that travel with the text: the type of each, and its values as strings."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..errors import InputError
from .columns import listed
from .decoding import escaped
from .reading import Reading
from .records import Header

STRINGS = {pa.string(), pa.large_string(), pa.string_view()}
BINARIES = {pa.binary(), pa.large_binary(), pa.binary_view()}


def kept_types(
    headers: Sequence[Header], reading: Reading, settled: Mapping[str, pa.DataType] | None
) -> dict[str, pa.DataType]:
    """One type for each kept column, a string where the files disagree. `settled` ones cannot change."""
    types = {}
    for name in reading.keep_columns:
        found = [header.kept[name] for header in headers if name in header.kept]
        if settled is None and not found:
            names = listed(each for header in headers for each in header.names)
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


def as_strings(column: pa.Array) -> pa.Array:
    """Valid strings from values of any type, with nested ones as JSON."""
    if column.type in STRINGS | BINARIES:
        column = column.cast(pa.large_binary())  # The file does not promise that its strings are UTF-8.
    if not isinstance(column.type, pa.BaseExtensionType) and not pa.types.is_nested(column.type):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    return pa.array(map(_spelled, column.to_pylist()), pa.string())


def _spelled(value: Any) -> str | None:
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return escaped(value.decode(errors="surrogatepass"))
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    return None if value is None else str(value)
