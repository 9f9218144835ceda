"""The records that every format yields, the limits on their size, and the chunks in which they are parsed."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..io import text_stream

Raw = TypeVar("Raw")  # This is a record that has been found in its file, but not yet parsed.
Indices = NDArray[np.int64]
Keep = Callable[[int], NDArray[np.bool_]]  # Given a count, it tells which of that many next records to copy.

MAX_DOCUMENT_BYTES = 256 << 20
MAX_RECORD_BYTES = 3 * MAX_DOCUMENT_BYTES  # As it is stored, JSON's escapes can triple a text.
CHUNK_ROWS = 1024
CHUNK_BYTES = 1 << 20


class Record(NamedTuple):
    """One parsed record."""

    text: bytes | None = None  # It is meant to be UTF-8, but not yet checked.
    error: str | None = None
    labels: Sequence[str | None] = ()  # These are the values of `ReadingOptions.labels`, or there are none.
    is_conversation: bool = False  # The text is then the JSON of a list of turns.


class BadRecord(Record):
    """A record that has failed before it could be parsed. It keeps its row."""


DOCUMENT_TOO_LONG = BadRecord(error="the document is over the limit of 256 MiB")
RECORD_TOO_LONG = BadRecord(error="the record is over the limit of 768 MiB")
NO_MEMORY = BadRecord(error="the record does not fit in the memory that is free")


class RecordColumns(NamedTuple):
    """Parsed records, by column."""

    texts: pa.Array
    errors: pa.Array
    labels: list[pa.Array]
    conversations: Sequence[int] = ()  # In these rows, the text is the JSON of a list of turns.


class RecordChunk(NamedTuple):
    """Consecutive records. Only those that are asked for are parsed, so a resume or a shard skips cheaply."""

    rows: int
    parse: Callable[[Indices], RecordColumns]  # It may be called once at most.
    share: float | None = None  # This much of the file has been read. With None, the file's position tells.


class BoundedBuffer:
    """Gathers a record's bytes. Past the limit or out of memory it only counts them, so reading can go on."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = MAX_RECORD_BYTES if limit is None else limit
        self.size = 0
        self._content: io.BytesIO | None = io.BytesIO()

    def write(self, data: bytes) -> None:
        """Adds bytes to the record."""
        self.size += len(data)
        if self.size > self.limit:
            self._content = None
        elif self._content is not None:
            try:
                self._content.write(data)
            except MemoryError:
                self._content = None

    def take(self) -> bytes | BadRecord:
        """Empties the buffer. Returns the record's bytes, or why they were not kept."""
        content = self._content
        failure = RECORD_TOO_LONG if self.size > self.limit else NO_MEMORY
        self._content = io.BytesIO()
        self.size = 0
        return failure if content is None else content.getvalue()


def bounded_lines(chunks: Iterable[bytes], limit: int | None = None) -> Iterator[bytes | BadRecord]:
    """Yields each line with its ending, which does not count toward the limit."""
    readline = text_stream.as_file(chunks).readline
    short_line = min(limit or MAX_RECORD_BYTES, text_stream.READ_BYTES)

    def next_line() -> bytes | BadRecord:
        chunk = readline(short_line)
        if len(chunk) < short_line or chunk.endswith(b"\n"):
            return chunk
        buffer = BoundedBuffer(limit)
        while chunk and not chunk.endswith(b"\n"):
            buffer.write(chunk)
            chunk = readline(text_stream.READ_BYTES)
        if chunk:
            buffer.limit += 1
            buffer.write(chunk)
        return buffer.take()

    return iter(next_line, b"")


def deferred_error(error: Exception) -> Iterator[Any]:
    """Raises an error that a look ahead has met, but only once reading has come as far."""
    yield from ()
    raise error


def in_chunks(
    raws: Iterable[Raw | BadRecord], parse: Callable[[Raw], Record], size: Callable[[Raw], int], labels: int
) -> Iterator[RecordChunk]:
    """Groups records into chunks, also those just before an error. `labels` counts the label columns."""
    parse_chunk = partial(_parse_chunk, parse, labels)
    chunk: list[Raw | BadRecord] = []
    chunk_bytes = 0
    try:
        for raw in raws:
            chunk.append(raw)
            chunk_bytes += 0 if isinstance(raw, BadRecord) else size(raw)
            del raw  # It may be huge, and is not needed once it is parsed.
            if chunk_bytes >= CHUNK_BYTES or len(chunk) >= CHUNK_ROWS:
                yield RecordChunk(len(chunk), partial(parse_chunk, chunk))
                chunk = []
                chunk_bytes = 0
    except Exception:
        yield RecordChunk(len(chunk), partial(parse_chunk, chunk))
        raise
    yield RecordChunk(len(chunk), partial(parse_chunk, chunk))


def _parse_chunk(
    parse: Callable[[Raw], Record], label_count: int, raws: list[Raw | BadRecord], indices: Indices
) -> RecordColumns:
    # The lists are flat, since a container for each record would keep the garbage collector busy.
    texts: list[bytes | None] = []
    errors = []
    labels: list[str | None] = []
    conversations = []
    no_labels = [None] * label_count
    for index in indices.tolist():
        raw = raws[index]
        try:
            text, error, values, is_conversation = raw if isinstance(raw, BadRecord) else parse(raw)
        except MemoryError:
            text, error, values, is_conversation = NO_MEMORY
        if is_conversation:
            conversations.append(len(texts))
        texts.append(text)
        errors.append(error)
        labels += values or no_labels
    raws.clear()
    del raw
    columns = [_label_array(labels[start::label_count]) for start in range(label_count)]
    return RecordColumns(_binary_array(texts), pa.array(errors, pa.string()), columns, conversations)


def _label_array(values: list[str | None]) -> pa.Array:
    """Falls back to bytes if a value is invalid Unicode, which an id may be, but a context may not."""
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:
        return pa.array([value and text_stream.encode_utf8(value) for value in values], pa.large_binary())


def _binary_array(texts: list[Any]) -> pa.Array:
    if None in texts:
        return pa.array(texts, pa.large_binary())
    # Joining does not copy a lone text, which a huge one mostly is.
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
