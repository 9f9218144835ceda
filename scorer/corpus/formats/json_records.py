"""Parses the text and labels out of JSON records, however their file holds them."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from ...conversations import is_conversation
from ...options import ReadingOptions
from ..io.errors import UnreadableError
from ..io.text_stream import decode_utf8, encode_utf8, escape_surrogates
from .columns import Header, conversation_column_error, missing_column_error, not_text_error, split_path
from .records import CHUNK_BYTES, BadRecord, Record, RecordChunk, deferred_error, in_chunks


class _Number(str):
    """A number as it was written, so that an id of any length survives."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False)
_NOT_STRINGS = {_Number: "a number", bool: "a boolean", list: "an array", dict: "an object"}
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|[][{}]', re.DOTALL)
_CHECKED_RECORDS = 1000
_LARGE_RECORD_BYTES = 1 << 20
_DEEPEST_LABEL = 50
_MISSING = object()
_WHOLE_TABLE_HINT = (
    " If this one object is a whole table, save it with a record for each row: in pandas, "
    'to_json(path, orient="records", lines=True).'
)


def find_header(raws: Iterator[bytes | BadRecord], reading: ReadingOptions) -> Header:
    """Reads records until every column that is needed has been seen, since one need not have them all."""
    are_strings, raws = _look_for_strings(raws)
    names: dict[str, None] = {}
    kept: dict[str, pa.DataType] = {}
    first_error = wrong_kind = with_conversations = None
    has_text = may_be_table = False
    for raw in islice(raws, _CHECKED_RECORDS):
        if isinstance(raw, BadRecord):
            continue
        try:
            row = _parse_object(raw, reading.text_column, reading.labels, are_strings)
        except MemoryError:
            continue
        if isinstance(row, str):
            first_error = first_error or row
            continue
        may_be_table = not names and all(isinstance(value, dict | list) for value in row.values())
        for name, value in row.items():
            paths = [f"{name}.{key}" for key in value] if isinstance(value, dict) else []
            names |= dict.fromkeys(map(escape_surrogates, paths or [name]))
        kept |= {path: pa.string() for path in reading.columns if _look_up(row, path) is not _MISSING}
        text = _look_up(row, reading.text_column)
        if text is _MISSING:
            with_conversations = with_conversations or next(_conversation_paths(row), None)
        else:
            wrong_kind = None if is_conversation(text) else _NOT_STRINGS.get(type(text))
            has_text |= wrong_kind is None
        if has_text and len(kept) == len(set(reading.columns)):
            break
    if has_text or not (names or first_error):
        return Header(list(names), kept)
    hint = _WHOLE_TABLE_HINT if may_be_table else ""
    if wrong_kind:
        raise not_text_error(reading.text_column, wrong_kind, hint)
    if with_conversations:
        raise conversation_column_error(reading.text_column, with_conversations)
    if names:
        raise missing_column_error(reading.text_column, names, hint)
    raise UnreadableError(
        f"it does not hold JSON objects: {first_error}. "
        "For an array pass --format json, and for other files their --format"
    )


def record_chunks(raws: Iterator[bytes | BadRecord], reading: ReadingOptions) -> Iterator[RecordChunk]:
    """Groups the records of a file into chunks that can be parsed."""
    are_strings, raws = _look_for_strings(raws)
    parse = partial(parse_record, reading.text_column, reading.labels, are_strings)
    return in_chunks(raws, parse, len, len(reading.labels))


def parse_record(text_column: str, label_paths: list[str], are_strings: bool, raw: bytes) -> Record:
    """Parses one record. `are_strings` tells that its file holds bare strings, each of which is a text."""
    row = _parse_object(raw, text_column, label_paths, are_strings)
    if isinstance(row, str):
        return Record(error=row)
    labels = []
    for path in label_paths:
        value = _look_up(row, path)
        labels.append(None if value is None or value is _MISSING else _as_label(value))
    text = _look_up(row, text_column)
    if type(text) is str:
        return Record(encode_utf8(text), None, labels)
    if text is None or text == []:
        return Record(None, None, labels)
    if is_conversation(text):
        return Record(encode_utf8(_as_label(text)), None, labels, is_conversation=True)
    if text is _MISSING:
        return Record(None, f"the record has no field {text_column!r}", labels)
    return Record(None, f"{text_column!r} is {_NOT_STRINGS[type(text)]}, not a string", labels)


def _conversation_paths(row: dict[str, Any]) -> Iterator[str]:
    """Yields the paths of a record's conversations, down to one object inside it."""
    for name, value in row.items():
        inner = {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {}
        yield from (
            escape_surrogates(path)
            for path, item in (inner or {name: value}).items()
            if is_conversation(item)
        )


def _look_for_strings(raws: Iterator[bytes | BadRecord]) -> tuple[bool, Iterator[bytes | BadRecord]]:
    """Returns whether the records are bare strings, and all of the records again."""
    head: list[bytes | BadRecord] = []
    openings = b""
    size = 0
    try:
        for raw in raws:
            head.append(raw)
            if isinstance(raw, bytes):
                openings += raw[:100].lstrip()[:1]
                size += len(raw)
            if b"{" in openings or len(head) >= _CHECKED_RECORDS or size > CHUNK_BYTES:
                break
    except Exception as error:  # The records before the damage are still good.
        raws = deferred_error(error)
    head.reverse()  # Each record is let go as it is given, since it may be huge.
    return b'"' in openings and b"{" not in openings, chain((head.pop() for _ in range(len(head))), raws)


def _parse_object(raw: bytes, text_column: str, paths: list[str], are_strings: bool) -> dict[str, Any] | str:
    """Returns the record's object, or why it has none."""
    if len(raw) > _LARGE_RECORD_BYTES:
        raw = _pruned(raw, [text_column, *paths])
    try:
        row = _parse_json(decode_utf8(raw))
    except RecursionError:
        return "the record is nested too deeply"
    except json.JSONDecodeError as error:
        return f"the record is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    if isinstance(row, dict):
        return row
    return {"text": row} if are_strings else "the record is not a JSON object"


def _parse_json(text: str) -> Any:
    """Avoids `decode`, which spends as long on the white space around a short record as on the record."""
    if text[0] == "{":
        value, end = _DECODER.raw_decode(text)
        if text[end:] in ("\n", "\r\n", ""):
            return value
    return _DECODER.decode(text)


def _look_up(value: Any, path: str) -> Any:
    """Returns what a dotted path leads to, or _MISSING."""
    key: str | int
    if isinstance(value, dict):
        if path in value:
            return value[path]
        step = split_path(path, tuple(value))
        if step is None:
            return _MISSING
        key, rest = step
    else:
        index, _, rest = path.partition(".")
        if not (isinstance(value, list) and index.isdecimal() and int(index) < len(value)):
            return _MISSING
        key = int(index)
    return _look_up(value[key], rest) if rest else value[key]


def _as_label(value: Any, depth: int = 0) -> str:
    """Returns a string as it is, and anything else as JSON, with its numbers as they were written."""
    if isinstance(value, _Number) or (isinstance(value, str) and not depth):
        return str(value)
    if not isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if depth >= _DEEPEST_LABEL:
        return "..."
    if isinstance(value, list):
        return "[" + ", ".join(_as_label(item, depth + 1) for item in value) + "]"
    members = (f"{_as_label(key, 1)}: {_as_label(item, depth + 1)}" for key, item in value.items())
    return "{" + ", ".join(members) + "}"


def _pruned(raw: bytes, paths: Sequence[str]) -> bytes:
    """Empties the arrays and objects that none of the dotted `paths` leads into, without checking them.

    Once it is parsed, an array of small values takes forty times the memory of its JSON.
    """
    content = memoryview(raw)
    kept: list[memoryview] = []
    kept_from = 0
    # For each open container, this has whether it is an object, and the paths that go on within it.
    containers: list[tuple[bool, Sequence[str]]] = []
    unused_depth = 0
    key = slice(0)  # Before an opening bracket in an object, the last string is its key.
    for token in _STRING_OR_BRACKET.finditer(raw):
        symbol = raw[token.start()]
        if symbol == ord('"'):
            key = slice(*token.span())
        elif unused_depth:
            unused_depth += 1 if symbol in b"[{" else -1
            kept_from = token.start()
        elif symbol in b"]}":
            del containers[-1:]
        else:
            within = _paths_within(*containers[-1], content[key]) if containers else paths
            if within:
                containers.append((symbol == ord("{"), within))
            else:
                kept.append(content[kept_from : token.end()])
                unused_depth = 1
    if not kept:
        return raw
    return b"".join(kept if unused_depth else [*kept, content[kept_from:]])


def _paths_within(in_object: bool, paths: Sequence[str], key: memoryview) -> Sequence[str]:
    """Returns the rest of each path, one step on. An empty path stands for all of the value."""
    if "" in paths:
        return paths
    if not in_object:  # Elements are not counted, so each is taken for the one that is wanted.
        return [path.partition(".")[2] for path in paths if path.partition(".")[0].isdecimal()]
    try:
        name = json.loads(decode_utf8(bytes(key)), strict=False)
    except ValueError:
        return [""]  # The parser will say what is wrong.
    steps = filter(None, (split_path(path, (name,)) for path in paths))
    return [rest for _, rest in steps]
