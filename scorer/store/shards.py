"""Chooses the rows of a sample and of a shard. Each choice needs only a file's name and a row's number.

So shards never speak to each other. Each input has a span of [0, 1) in proportion to its size, and each row a
point in its file's span. Shard I of N takes the points in [I/N, (I+1)/N). One file is then split evenly, and
of many files each shard opens few.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

Indices = NDArray[np.int64]

WHOLE_SPAN = (0.0, 1.0)

_USUAL_COMPRESSION = 2.5

# Multiples of the golden ratio spread any run of rows evenly, whatever pattern the rows have.
_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def random_sample(file: str, rows: Indices, fraction: float | None, seed: int = 0) -> Indices:
    """Returns about this fraction of a file's `rows`, or all of them for None."""
    if fraction is None:
        return rows
    # The rows are the steps of a SplitMix64 generator, which the seed and the file's name start.
    start = name_hash(f"{seed}/{file}", digest_size=8)
    state = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return rows[(state >> np.uint64(11)) < fraction * 2.0**53]


@dataclass(frozen=True)
class Portion:
    """The rows of one file that a shard takes: those whose place in the file's span is in [low, high)."""

    low: float
    high: float
    offset: int

    @property
    def share(self) -> float:
        """The fraction of the file's rows that the shard takes."""
        return max(min(self.high, 1) - max(self.low, 0), 0)

    def takes(self, rows: Indices) -> NDArray[np.bool_]:
        """Tells for each of `rows` whether the shard takes it."""
        places = _places(rows, self.offset)
        return (self.low <= places) & (places < self.high)


@dataclass(frozen=True)
class Shard:
    """One of `count` equal parts of a run."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, given: str | tuple[int, int] | None) -> Self:
        """Reads the value of --shard."""
        if given is None:
            return cls()
        text = "/".join(map(str, given)) if isinstance(given, tuple) else str(given)
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
        if not match or int(match[1]) >= int(match[2]):
            raise UsageError(f"--shard is {text}; give I/N with I from 0 to N-1, such as 0/4.")
        return cls(int(match[1]), int(match[2]))

    def portion(self, name: str, span: Sequence[float]) -> Portion:
        """Returns the shard's portion of the file that has this name and span."""
        start, end = span
        low, high = ((edge / self.count - start) / (end - start) for edge in (self.index, self.index + 1))
        return Portion(low, high, name_hash(name))


class Division:
    """How `shards` shards divide the rows of the file that has this name and span. See `Shard.portion`."""

    def __init__(self, name: str, span: Sequence[float], shards: int) -> None:
        self._name = name
        start, end = span
        self._edges = (np.arange(shards + 1) / shards - start) / (end - start)
        within_file = np.minimum(np.maximum(self._edges, 0), 1)
        self.shares: NDArray[np.float64] = within_file[1:] - within_file[:-1]

    @property
    def only_shard(self) -> int | None:
        """The shard that takes all of the file, if one does."""
        return int(self.shares.argmax()) if np.count_nonzero(self.shares) == 1 else None

    def count(self, rows: Indices) -> Indices:
        """Returns how many of `rows` each shard takes."""
        places = np.sort(_places(rows, name_hash(self._name)))
        return np.diff(np.searchsorted(places, self._edges))


def usual_text_bytes(size: int, format: str, is_compressed: bool) -> float:
    """Guesses how much text a file of this size holds. Only the progress that is shown depends on it."""
    return size * (_USUAL_COMPRESSION if is_compressed or format == "parquet" else 1)


def name_hash(text: str, digest_size: int = 4) -> int:
    """Returns a number that the text alone decides, in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=digest_size).digest())


def _places(rows: Indices, offset: int) -> NDArray[np.float64]:
    """Returns the place of each row in its file's span, as a fraction."""
    return (rows.astype(np.uint32) * _GOLDEN_RATIO + np.uint32(offset)) / 2**32
