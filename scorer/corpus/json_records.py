"""The text and labels of a JSON record, however the file holds its records."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa

from .columns import first_step, missing_column, not_text
from .decoding import decoded, encoded, escaped
from .reading import Reading
from .records import Header, Record, Unreadable

_CHECKED_RECORDS = 1000
_MISSING = object()


class _Number(str):
    """A number as it was written, so that an id of any length survives."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False)
_KINDS = {_Number: "a number", bool: "a boolean", list: "an array", dict: "an object"}


def header(raws: Iterable[bytes | Record], reading: Reading) -> Header:
    """Reads until every column has been seen, since a record need not have them all."""
    names: dict[str, None] = {}
    kept: dict[str, pa.DataType] = {}
    cause = kind = None
    has_text = False
    for raw in islice(raws, _CHECKED_RECORDS):
        if isinstance(raw, Record):
            continue
        if isinstance(row := _object(raw), str):
            cause = cause or row
            continue
        for name, value in row.items():
            inner = [f"{name}.{key}" for key in value] if isinstance(value, dict) else []
            names |= dict.fromkeys(map(escaped, inner or [name]))
        kept |= {path: pa.string() for path in reading.columns if _at(row, path) is not _MISSING}
        if (text := _at(row, reading.text_column)) is not _MISSING:
            kind = _KINDS.get(type(text))
            has_text |= kind is None
        if has_text and len(kept) == len(set(reading.columns)):
            break
    if not has_text:
        if kind:
            raise not_text(reading.text_column, kind)
        if names:
            raise missing_column(reading.text_column, names)
        if cause:
            raise Unreadable(
                f"it does not hold JSON objects: {cause}. "
                "For an array pass --format json, and for other files their --format"
            )
    return Header(list(names), kept)


def record(text_column: str, labels: list[str], raw: bytes) -> Record:
    if isinstance(row := _object(raw), str):
        return Record(None, row)
    found = []
    for path in labels:
        value = _at(row, path)
        found.append(None if value is None or value is _MISSING else _spelled(value))
    if type(text := _at(row, text_column)) is str:
        return Record(encoded(text), None, found)
    if text is _MISSING:
        return Record(None, f"the record has no field {text_column!r}", found)
    kind = _KINDS.get(type(text))
    return Record(None, kind and f"{text_column!r} is {kind}, not a string", found)


def _object(raw: bytes) -> dict[str, Any] | str:
    """The record's object, or why it has none."""
    try:
        row = _parsed(decoded(raw))
    except RecursionError:
        return "the record is nested too deeply"
    except json.JSONDecodeError as error:
        return f"the record is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return row if isinstance(row, dict) else "the record is not a JSON object"


def _parsed(text: str) -> Any:
    """`decode` spends as long on the white space around a short record as on the record."""
    if text[0] == "{":
        value, end = _DECODER.raw_decode(text)
        if text[end:] in ("\n", "\r\n", ""):
            return value
    return _DECODER.decode(text)


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict):
        if path in value:
            return value[path]
        if (step := first_step(path, tuple(value))) is None:
            return _MISSING
        value, rest = value[step[0]], step[1]
    else:
        index, _, rest = path.partition(".")
        if not (isinstance(value, list) and index.isdecimal() and int(index) < len(value)):
            return _MISSING
        value = value[int(index)]
    return _at(value, rest) if rest else value


def _spelled(value: Any, depth: int = 0) -> str:
    """A string as it is, and anything else as JSON, with its numbers as they were written."""
    if isinstance(value, _Number) or (isinstance(value, str) and not depth):
        return str(value)
    if isinstance(value, list) and depth < 50:
        return f"[{', '.join(_spelled(each, depth + 1) for each in value)}]"
    if isinstance(value, dict) and depth < 50:
        return f"{{{', '.join(f'{_spelled(k, 1)}: {_spelled(v, depth + 1)}' for k, v in value.items())}}}"
    return "..." if isinstance(value, list | dict) else json.dumps(value, ensure_ascii=False)
