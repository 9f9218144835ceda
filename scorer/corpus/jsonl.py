"""JSON Lines: an object on each line."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

from .decoding import decoded, lines
from .records import TOO_LONG, Reading, Record, Unreadable, checked, escaped, find_column, missing_column

_CHECKED_LINES = 1000


class _Number(str):
    """A number as it was written, so that an id of any length survives."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False)
_KINDS = {_Number: "a number", bool: "a boolean", list: "an array", dict: "an object"}


def check(file: BinaryIO, reading: Reading) -> None:
    names: dict[str, None] = {}
    cause = None
    for row in islice(_rows(file, reading), _CHECKED_LINES):
        if isinstance(row, str):
            cause = cause or row
        elif find_column(reading.text_column, row) is not None:
            return
        else:
            names |= dict.fromkeys(row)
    if names:
        raise missing_column(file.name, reading.text_column, names)
    if cause:
        raise Unreadable(
            f"it is not JSON Lines, an object on each line: {cause}. "
            "For another kind of file pass --format, and for UTF-16 pass --encoding utf-16"
        )


def read(file: BinaryIO, reading: Reading) -> Iterator[Record]:
    for row in _rows(file, reading):
        yield Record(error=row) if isinstance(row, str) else _record(row, reading.text_column)


def _rows(file: BinaryIO, reading: Reading) -> Iterator[dict[str, Any] | str]:
    """Each line's object, or why it has none."""
    for line in lines(decoded(file, reading.encoding, newline="\n")):
        if line is None:
            yield TOO_LONG
        elif line := line.strip().removeprefix("\ufeff"):  # Files joined by cat keep their BOMs.
            try:
                row = _DECODER.decode(line)
            except RecursionError:
                yield "the line is nested too deeply"
            except json.JSONDecodeError as error:
                yield f"the line is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
            else:
                yield row if isinstance(row, dict) else "the line is not a JSON object"


def _record(row: dict[str, Any], wanted: str) -> Record:
    key = "id" if "id" in row else find_column("id", row)
    id = None if key is None or row[key] is None else escaped(_spelled(row[key]))
    if (column := wanted if wanted in row else find_column(wanted, row)) is None:
        return Record(None, id, f"the record has no field {wanted!r}")
    if (kind := _KINDS.get(type(row[column]))) is not None:
        return Record(None, id, f"{wanted!r} is {kind}, not a string")
    return checked(row[column], id)


def _spelled(value: Any, depth: int = 0) -> str:
    """A string as it is, and anything else as JSON, with its numbers as they were written."""
    if isinstance(value, _Number) or (isinstance(value, str) and not depth):
        return str(value)
    if isinstance(value, list) and depth < 50:
        return f"[{', '.join(_spelled(each, depth + 1) for each in value)}]"
    if isinstance(value, dict) and depth < 50:
        return f"{{{', '.join(f'{_spelled(k, 1)}: {_spelled(v, depth + 1)}' for k, v in value.items())}}}"
    return "..." if isinstance(value, list | dict) else json.dumps(value, ensure_ascii=False)
