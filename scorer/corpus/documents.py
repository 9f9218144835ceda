"""Records as the engine takes them: valid text within the limits, and labels of the run's types."""

import codecs
from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from ..options import ReadingOptions
from . import records
from .columns import as_bytes, as_kept
from .contexts import filled
from .records import TOO_LONG, Columns, Indices

KEPT_PREFIX = "input."  # Begins the name of each kept column, so that none clashes with ours.


def document_schema(kept: Mapping[str, pa.DataType]) -> pa.Schema:
    labels = {"id": pa.string()} | {KEPT_PREFIX + name: kind for name, kind in kept.items()}
    return pa.schema(
        {"file": pa.string(), "row": pa.int64(), **labels, "text": pa.large_string(), "error": pa.string()}
    )


def documents(
    name: str, rows: Indices, found: Columns, schema: pa.Schema, reading: ReadingOptions
) -> pa.RecordBatch:
    """With a column `context` after those of `schema`, if there is a template."""
    kinds, fields = schema.types[2:-2], reading.context_columns
    labels = found.labels or [pa.nulls(len(rows))] * (len(kinds) + len(fields))
    kept = map(as_kept, labels, kinds)
    text, errors = texts(found, reading.max_bytes)
    values = {}
    for field, column in zip(fields, labels[len(kinds) :], strict=True):
        values[field], faults = _context_values(column)
        errors = pc.coalesce(errors, faults)
    batch = pa.record_batch([pa.repeat(name, len(rows)), rows, *kept, text, errors], schema=schema)
    if reading.context is None:
        return batch
    return batch.append_column("context", filled(reading.context, values, len(rows)))


def _context_values(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """A context changes the score, so an invalid byte fails the record as one in its text does."""
    values, errors = texts(Columns(as_bytes(column), pa.nulls(len(column), pa.string()), []), None)
    errors = pc.replace_substring(errors, "the text", "the context", max_replacements=1)
    return values.cast(pa.string()), errors


def texts(found: Columns, max_bytes: int | None) -> tuple[pa.Array, pa.Array]:
    """The texts as strings, and the errors with those that this finds."""
    longest = pc.max(pc.binary_length(found.texts)).as_py() or 0
    if longest <= min(max_bytes or longest, records.MAX_DOCUMENT_BYTES):
        with suppress(pa.ArrowInvalid):
            return found.texts.cast(pa.large_string()), found.errors
    checked = [
        _checked(memoryview(text.as_buffer()).cast("B"), max_bytes) if text.is_valid else (None, error)
        for text, error in zip(found.texts, found.errors.to_pylist(), strict=True)
    ]
    strings, errors = zip(*checked, strict=True)
    return pa.array(strings, pa.large_string()), pa.array(errors, pa.string())


def _checked(text: memoryview, max_bytes: int | None) -> tuple[str | None, str | None]:
    wanted = text[:max_bytes]
    if len(wanted) > records.MAX_DOCUMENT_BYTES:
        return None, TOO_LONG
    try:
        # Where the text was cut, the decoder holds back the character that the cut split.
        return codecs.getincrementaldecoder("utf-8")().decode(wanted, len(wanted) == len(text)), None
    except UnicodeDecodeError as error:
        return None, f"the text holds {_fault(bytes(text[error.start : error.start + 3]))}"


def _fault(start: bytes) -> str:
    try:
        code = ord(start.decode("utf-8", "surrogatepass"))
    except UnicodeDecodeError:
        return f"the byte 0x{start[0]:02X}, which is not valid UTF-8"
    if 0xDC80 <= code <= 0xDCFF:  # As decoding.utf8 marks a bad byte.
        return f"the byte 0x{code - 0xDC00:02X}, which is invalid in its encoding; see --encoding"
    return f"the lone surrogate U+{code:04X}, which is not valid Unicode"
