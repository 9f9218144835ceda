"""Turns records into what the engine takes: valid text within the limits, a context, and typed labels."""

import codecs
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..arrow_utils import map_leaves, times_as_strings
from ..conversations import IS_CONVERSATION, python_texts
from ..errors import InputError
from ..options import ReadingOptions, template_parts
from .conversations import find_conversations, in_standard_form
from .formats import records
from .formats.columns import BINARIES, STRINGS, Header, list_names
from .formats.records import Indices, RecordColumns
from .io.text_stream import decode_utf8, escape_surrogates

KEPT_PREFIX = "input."  # It begins the name of each kept column, so that none clashes with ours.


def document_schema(kept: Mapping[str, pa.DataType]) -> pa.Schema:
    """Returns the schema of a batch of documents, given the types of the columns to keep."""
    labels = {"id": pa.string()} | {KEPT_PREFIX + name: kind for name, kind in kept.items()}
    content = {"text": pa.large_string(), "error": pa.string(), IS_CONVERSATION: pa.bool_()}
    return pa.schema({"file": pa.string(), "row": pa.int64(), **labels, **content})


def to_documents(
    file: str, rows: Indices, parsed: RecordColumns, schema: pa.Schema, reading: ReadingOptions
) -> pa.RecordBatch:
    """Returns a batch of `schema`, with a column `context` after the others if there is a template."""
    types = schema.types[2:-3]  # These are the types of the id and the kept columns.
    labels = parsed.labels or [pa.nulls(len(rows))] * (len(types) + len(reading.context_columns))
    texts, errors, is_conversation = _contents(parsed, reading)
    columns = [pa.repeat(file, len(rows)), rows, *map(_cast_label, labels, types), texts]
    if reading.context is None:
        return pa.record_batch([*columns, errors, is_conversation], schema=schema)
    values = dict(zip(reading.context_columns, labels[len(types) :], strict=False))
    contexts, errors = _fill_template(reading.context, values, errors)
    documents = pa.record_batch([*columns, errors, is_conversation], schema=schema)
    return documents.append_column("context", contexts)


def texts_of(parsed: RecordColumns, reading: ReadingOptions) -> list[str | None]:
    """Returns the text or the `Conversation` of each record, and None for one that has an error."""
    texts, _, is_conversation = _contents(parsed, reading)
    return python_texts(pa.record_batch({"text": texts, IS_CONVERSATION: is_conversation}))


def _contents(parsed: RecordColumns, reading: ReadingOptions) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Returns the columns `text`, `error` and IS_CONVERSATION."""
    found = find_conversations(parsed, reading)
    texts, errors = valid_texts(parsed.texts, parsed.errors, reading.max_bytes)
    if found.any() and reading.max_bytes:
        texts = pc.if_else(found, None, texts)
        errors = pc.if_else(found, "--max-bytes cannot cut a conversation", errors)
    elif found.any():
        beside = parsed.labels[len(parsed.labels) - len(reading.conversation_columns) :]
        texts, errors = in_standard_form(texts, errors, found, beside)
    return texts, errors, pa.array(found)


def valid_texts(texts: pa.Array, errors: pa.Array, max_bytes: int | None) -> tuple[pa.Array, pa.Array]:
    """Returns the texts as strings of up to `max_bytes`, and the errors with one for each invalid text."""
    longest = pc.max(pc.binary_length(texts)).as_py() or 0
    if longest <= min(max_bytes or longest, records.MAX_DOCUMENT_BYTES):
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.large_string()), errors
    decoded = [
        _decode(memoryview(text.as_buffer()).cast("B"), max_bytes) if text.is_valid else (None, error)
        for text, error in zip(texts, errors.to_pylist(), strict=True)
    ]
    strings, all_errors = zip(*decoded, strict=True)
    return pa.array(strings, pa.large_string()), pa.array(all_errors, pa.string())


def _fill_template(template: str, values: dict[str, pa.Array], errors: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Returns each row's context and error. A context changes the score, so an invalid one fails its row."""
    parts = [pa.repeat("", len(errors))]
    for literal, name in template_parts(template):
        parts.append(literal)
        if name:
            texts, faults = valid_texts(as_bytes(values[name]), pa.nulls(len(errors), pa.string()), None)
            parts.append(texts.cast(pa.string()).fill_null(""))
            faults = pc.replace_substring(faults, "the text", "the context", max_replacements=1)
            errors = pc.coalesce(errors, faults)
    return pc.binary_join_element_wise(*parts, ""), errors


def _decode(text: memoryview, max_bytes: int | None) -> tuple[str | None, str | None]:
    """Returns the text as a string, or else an error."""
    wanted = text[:max_bytes]
    if len(wanted) > records.MAX_DOCUMENT_BYTES:
        return None, records.DOCUMENT_TOO_LONG.error
    try:
        # Where the text was cut, the decoder holds back the character that the cut split.
        return codecs.getincrementaldecoder("utf-8")().decode(wanted, len(wanted) == len(text)), None
    except UnicodeDecodeError as error:
        return None, f"the text holds {_describe_invalid(bytes(text[error.start : error.start + 3]))}"


def _describe_invalid(sequence: bytes) -> str:
    try:
        code = ord(sequence.decode("utf-8", "surrogatepass"))
    except UnicodeDecodeError:
        return f"the byte 0x{sequence[0]:02X}, which is not valid UTF-8"
    if 0xDC80 <= code <= 0xDCFF:  # `utf8_chunks` puts these in place of bad bytes.
        return f"the byte 0x{code - 0xDC00:02X}, which is invalid in its encoding; see --encoding"
    return f"the lone surrogate U+{code:04X}, which is not valid Unicode"


def kept_types(
    headers: Sequence[Header], reading: ReadingOptions, settled: Mapping[str, pa.DataType] | None
) -> dict[str, pa.DataType]:
    """Returns each kept column's type, a string where the files disagree. `settled` types cannot change."""
    types = {}
    for name in reading.keep_columns:
        found = [header.kept[name] for header in headers if name in header.kept]
        if settled is None and not found:
            names = list_names(column for header in headers for column in header.names)
            raise InputError(f"--keep-columns names {name!r}, but the inputs' first records have {names}.")
        if not all(header.is_typed for header in headers):
            found.append(pa.string())
        needed = _common_type([*found, settled[name]] if settled else found)
        storable = pa.string() if needed == pa.null() else needed
        types[name] = settled[name] if settled else storable
        if types[name] not in (needed, pa.string()):
            raise InputError(
                f"The run keeps {name!r} as {types[name]}, and a new input needs {needed}. Name a new folder."
            )
    return types


def as_strings(column: pa.Array) -> pa.Array:
    """Returns values of any type as valid strings, with nested ones as JSON and invalid bytes as escapes."""
    return _cast_to_strings(column) or pa.array(_format_values(column, _escape_invalid), pa.string())


def as_bytes(column: pa.Array) -> pa.Array:
    """Returns the bytes of what `as_strings` gives, except that invalid bytes stay as they are."""
    strings = _cast_to_strings(column)
    if strings:
        return strings.cast(pa.large_binary())
    values = _format_values(column, lambda raw: raw.decode(errors="surrogateescape"))
    return pa.array([value and value.encode(errors="surrogateescape") for value in values], pa.large_binary())


def _common_type(kinds: Sequence[pa.DataType]) -> pa.DataType:
    """Returns a type that holds every value of all these types exactly."""
    known = [kind for kind in kinds if kind != pa.null()]
    may_widen = all(map(pa.types.is_signed_integer, known)) or all(map(pa.types.is_floating, known))
    try:
        schemas = [pa.schema({"column": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive" if may_widen else "default").types[0]
    except pa.ArrowException:
        return pa.string()


def _cast_label(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Escapes invalid bytes too, since a file does not promise that its strings are UTF-8."""
    return as_strings(column) if kind == pa.string() else map_leaves(column.cast(kind), _with_valid_strings)


def _with_valid_strings(leaf: pa.Array) -> pa.Array:
    return as_strings(leaf).cast(leaf.type) if leaf.type in STRINGS else leaf


def _strings_as_binary(leaf: pa.Array) -> pa.Array:
    return leaf.cast(pa.large_binary()) if leaf.type in STRINGS | BINARIES else leaf


def _cast_to_strings(column: pa.Array) -> pa.Array | None:
    """Converts the whole column at once, or returns None where Arrow cannot."""
    if not isinstance(column.type, pa.BaseExtensionType) and not pa.types.is_nested(column.type):
        with suppress(pa.ArrowException):
            return _strings_as_binary(column).cast(pa.string())
    return None


def _format_values(column: pa.Array, decode: Callable[[bytes], str]) -> list[str | None]:
    def format_value(value: Any) -> str:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=format_value)
        return decode(value) if isinstance(value, bytes) else str(value)

    values = map_leaves(column, lambda leaf: times_as_strings(_strings_as_binary(leaf))).to_pylist()
    return [None if value is None else format_value(value) for value in values]


def _escape_invalid(raw: bytes) -> str:
    with suppress(UnicodeDecodeError):
        return escape_surrogates(decode_utf8(raw))
    return raw.decode(errors="backslashreplace")
