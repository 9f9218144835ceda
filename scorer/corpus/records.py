"""What every format's reader yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .decoding import printable

Raw = TypeVar("Raw")
Indices = NDArray[np.int64]
Keep = Callable[[int], NDArray[np.bool_]]  # Which of so many next records to copy.

MAX_DOCUMENT = 256 << 20
MAX_RECORD = 3 * MAX_DOCUMENT  # As stored: JSON's escapes can triple a text.
TOO_LONG = "the document is over the limit of 256 MiB"
RECORD_TOO_LONG = "the record is over the limit of 768 MiB"

LOT_ROWS, LOT_BYTES = 1024, 1 << 20


class Unreadable(Exception):
    """The rest of a file cannot be read. Other files still can."""


class Garbled(Unreadable):
    """Compressed data is wrong. That shows late, so the records before it may be wrong too."""


def cause_of(error: Exception) -> str:
    """In one line, to go into a sentence."""
    return printable(" ".join(str(error).split()).rstrip(".")[:500]) or type(error).__name__


class Header(NamedTuple):
    """What the start of a file tells."""

    names: list[str]
    kept: dict[str, pa.DataType]  # those of Reading.columns that it has
    typed: bool = False  # or else its values are strings, also in columns that first appear later


class Record(NamedTuple):
    text: bytes | None = None  # meant to be UTF-8, and not yet checked
    error: str | None = None
    labels: Sequence[str | None] = ()  # as in Reading.labels, or empty


class Columns(NamedTuple):
    """Records, by column."""

    texts: pa.Array
    errors: pa.Array
    labels: list[pa.Array]


class Lot(NamedTuple):
    """Consecutive records. Only those that are taken are parsed, so a resume or a shard skips cheaply."""

    rows: int
    take: Callable[[Indices], Columns]  # to be called once at most
    share: float | None = None  # of the file read by now, where its position does not tell


def in_lots(
    raws: Iterable[Raw | Record], parse: Callable[[Raw], Record], size: Callable[[Raw], int]
) -> Iterator[Lot]:
    """A Record among `raws` is one that has already failed."""
    held: list[Raw | Record] = []
    room = LOT_BYTES
    try:
        for raw in raws:
            held.append(raw)
            room -= 0 if isinstance(raw, Record) else size(raw)
            del raw  # It may be huge, and is not needed once it is taken.
            if room <= 0 or len(held) >= LOT_ROWS:
                yield Lot(len(held), partial(_take, held, parse))
                held, room = [], LOT_BYTES
    except Exception:
        yield Lot(len(held), partial(_take, held, parse))
        raise
    yield Lot(len(held), partial(_take, held, parse))


def _take(raws: list[Raw | Record], parse: Callable[[Raw], Record], chosen: Indices) -> Columns:
    found = [raw if isinstance(raw := raws[at], Record) else parse(raw) for at in chosen.tolist()]
    raws.clear()
    del raw
    texts, errors, labels = zip(*found, strict=True)
    blank = (None,) * max(map(len, labels))
    return Columns(
        _binary(texts),
        pa.array(errors, pa.string()),
        [pa.array(column, pa.string()) for column in zip(*(each or blank for each in labels), strict=True)],
    )


def _binary(texts: Sequence[bytes | None]) -> pa.Array:
    if None in texts:
        return pa.array(texts, pa.large_binary())
    # Joining does not copy a lone text, which a huge one mostly is.
    offsets = np.cumsum([0, *(len(text or b"") for text in texts)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(filter(None, texts)))]
    return pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
