"""What every format's reader yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import InputError
from .io.text_stream import Dropped, encoded

Raw = TypeVar("Raw")
Indices = NDArray[np.int64]
Keep = Callable[[int], NDArray[np.bool_]]  # Which of so many next records to copy.

MAX_DOCUMENT_BYTES = 256 << 20
MAX_RECORD = 3 * MAX_DOCUMENT_BYTES  # As stored: JSON's escapes can triple a text.
TOO_LONG = "the document is over the limit of 256 MiB"
RECORD_TOO_LONG = "the record is over the limit of 768 MiB"
NO_MEMORY = "the record does not fit in the memory that is free"

LOT_ROWS, LOT_BYTES = 1024, 1 << 20


class UnreadableError(Exception):
    """The rest of a file cannot be read. Other files still can."""


class CorruptDataError(UnreadableError):
    """Compressed data is wrong. That shows late, so the records before it may be wrong too."""


class AmbiguousError(UnreadableError, InputError):
    """The file reads two ways. At its start, that stops the run before it begins. Later, it ends the file."""


def failing(error: Exception) -> Iterator[Any]:
    """Raises, in its turn, an error that a look ahead has met."""
    yield from ()
    raise error


class Header(NamedTuple):
    """What the start of a file tells."""

    names: list[str]
    kept: dict[str, pa.DataType]  # those of Reading.columns that it has
    typed: bool = False  # or else its values are strings, also in columns that first appear later


class Record(NamedTuple):
    text: bytes | None = None  # meant to be UTF-8, and not yet checked
    error: str | None = None
    labels: Sequence[str | None] = ()  # as in Reading.labels, or empty


def dropped_record(cause: Dropped, too_long: str = RECORD_TOO_LONG) -> Record:
    return Record(error=too_long if cause is Dropped.TOO_LONG else NO_MEMORY)


class Columns(NamedTuple):
    """Records, by column."""

    texts: pa.Array
    errors: pa.Array
    labels: list[pa.Array]


class RecordChunk(NamedTuple):
    """Consecutive records. Only those that are taken are parsed, so a resume or a shard skips cheaply."""

    rows: int
    take: Callable[[Indices], Columns]  # to be called once at most
    share: float | None = None  # of the file read by now, where its position does not tell


def in_chunks(
    raws: Iterable[Raw | Record], parse: Callable[[Raw], Record], size: Callable[[Raw], int], labels: int
) -> Iterator[RecordChunk]:
    """A Record among `raws` is one that has already failed. `parse` gives so many labels, or none."""
    take = partial(_take, parse, labels)
    held: list[Raw | Record] = []
    room = LOT_BYTES
    try:
        for raw in raws:
            held.append(raw)
            room -= 0 if isinstance(raw, Record) else size(raw)
            del raw  # It may be huge, and is not needed once it is taken.
            if room <= 0 or len(held) >= LOT_ROWS:
                yield RecordChunk(len(held), partial(take, held))
                held, room = [], LOT_BYTES
    except Exception:
        yield RecordChunk(len(held), partial(take, held))
        raise
    yield RecordChunk(len(held), partial(take, held))


def _take(parse: Callable[[Raw], Record], width: int, raws: list[Raw | Record], chosen: Indices) -> Columns:
    # Flat lists, since a container held for each record would keep the garbage collector busy.
    texts, errors = [], []
    labels: list[str | None] = []
    blank = [None] * width
    for at in chosen.tolist():
        raw = raws[at]
        try:
            text, error, found = raw if isinstance(raw, Record) else parse(raw)
        except MemoryError:
            text, error, found = dropped_record(Dropped.NO_MEMORY)
        texts.append(text)
        errors.append(error)
        labels += found or blank
    raws.clear()
    del raw
    columns = [_labels(labels[at::width]) for at in range(width)]
    return Columns(_binary(texts), pa.array(errors, pa.string()), columns)


def _labels(values: list[str | None]) -> pa.Array:
    """As bytes if one is not valid Unicode, which an id may get away with and a context may not."""
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:
        return pa.array([value and encoded(value) for value in values], pa.large_binary())


def _binary(texts: list[Any]) -> pa.Array:
    if None in texts:
        return pa.array(texts, pa.large_binary())
    # Joining does not copy a lone text, which a huge one mostly is.
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
