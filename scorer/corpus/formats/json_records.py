"""The text and labels of a JSON record, however the file holds its records."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from ...options import ReadingOptions
from ..columns import first_step, missing_column, not_text
from ..io.text_stream import decoded, encoded, escaped
from ..records import LOT_BYTES, Header, Record, UnreadableError, failing
from .json_pruning import pruned

_CHECKED_RECORDS = 1000
_LARGE_RECORD = 1 << 20
_MISSING = object()
_BY_COLUMN = (
    " If this one object is a whole table, save it with a record for each row: in pandas, "
    'to_json(path, orient="records", lines=True).'
)


class _Number(str):
    """A number as it was written, so that an id of any length survives."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False)
_KINDS = {_Number: "a number", bool: "a boolean", list: "an array", dict: "an object"}


def look_for_strings(raws: Iterator[bytes | Record]) -> tuple[bool, Iterator[bytes | Record]]:
    """Whether the records are bare strings, each of which is a text; and all of the records again."""
    head: list[bytes | Record] = []
    openings = b""
    size = 0
    try:
        for raw in raws:
            head.append(raw)
            if isinstance(raw, bytes):
                openings += raw[:100].lstrip()[:1]
                size += len(raw)
            if b"{" in openings or len(head) >= _CHECKED_RECORDS or size > LOT_BYTES:
                break
    except Exception as error:  # The records before the damage are still good.
        raws = failing(error)
    head.reverse()  # Each is let go as it is given, since it may be huge.
    return b'"' in openings and b"{" not in openings, chain((head.pop() for _ in range(len(head))), raws)


def header(raws: Iterable[bytes | Record], reading: ReadingOptions, are_strings: bool) -> Header:
    """Reads until every column has been seen, since a record need not have them all."""
    names: dict[str, None] = {}
    kept: dict[str, pa.DataType] = {}
    cause = kind = None
    has_text = False
    may_be_table = False
    for raw in islice(raws, _CHECKED_RECORDS):
        if isinstance(raw, Record):
            continue
        try:
            row = _object(raw, reading.text_column, reading.labels, are_strings)
        except MemoryError:
            continue
        if isinstance(row, str):
            cause = cause or row
            continue
        may_be_table = not names and all(isinstance(value, dict | list) for value in row.values())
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
        hint = _BY_COLUMN if may_be_table else ""
        if kind:
            raise not_text(reading.text_column, kind, hint)
        if names:
            raise missing_column(reading.text_column, names, hint)
        if cause:
            raise UnreadableError(
                f"it does not hold JSON objects: {cause}. "
                "For an array pass --format json, and for other files their --format"
            )
    return Header(list(names), kept)


def record(text_column: str, labels: list[str], are_strings: bool, raw: bytes) -> Record:
    if isinstance(row := _object(raw, text_column, labels, are_strings), str):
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


def _object(raw: bytes, text_column: str, labels: Sequence[str], are_strings: bool) -> dict[str, Any] | str:
    """The record's object, or why it has none."""
    if len(raw) > _LARGE_RECORD:
        raw = pruned(raw, [text_column, *labels])
    try:
        row = _parsed(decoded(raw))
    except RecursionError:
        return "the record is nested too deeply"
    except json.JSONDecodeError as error:
        return f"the record is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    if isinstance(row, dict):
        return row
    return {"text": row} if are_strings else "the record is not a JSON object"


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
