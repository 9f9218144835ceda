"""Divides the rows among shards that never speak to each other.

Each input has a span of [0, 1) in proportion to its size, and each row a point in its file's span. Shard I of
N takes the points in [I/N, (I+1)/N). So one file is split evenly, and of many files each shard opens few.

--sample: a choice of rows that depends on the seed, the file's name and the row's number alone.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..corpus import Indices, Input, is_compressed
from ..errors import UsageError

EVERYWHERE = (0.0, 1.0)

# Multiples of the golden ratio spread any run of rows evenly, whatever pattern the rows have.
_GOLDEN = np.uint32(0x9E3779B9)


@dataclass(frozen=True)
class Portion:
    """The rows of one file that a shard takes: those whose place in the file's span is in [low, high)."""

    low: float
    high: float
    offset: int

    @property
    def share(self) -> float:
        return max(min(self.high, 1) - max(self.low, 0), 0)

    def takes(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        places = (rows.astype(np.uint32) * _GOLDEN + np.uint32(self.offset)) / 2**32
        return (self.low <= places) & (places < self.high)


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, given: str | tuple[int, int] | None) -> Self:
        if given is None:
            return cls()
        text = "/".join(map(str, given)) if isinstance(given, tuple) else str(given)
        if not (match := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)) or int(match[1]) >= int(match[2]):
            raise UsageError(f"--shard is {text}; give I/N with I from 0 to N-1, such as 0/4.")
        return cls(int(match[1]), int(match[2]))

    def portion(self, name: str, span: Sequence[float]) -> Portion:
        start, end = span
        low, high = ((edge / self.count - start) / (end - start) for edge in (self.index, self.index + 1))
        return Portion(low, high, _hash(name))


def lay_out(inputs: Sequence[Input]) -> dict[str, list[float]]:
    """The spans of inputs that join a run together. They never change, so later inputs move no row."""
    # Bytes stand for work only among files of one kind, and neighbours in name are often alike in content.
    kinds = defaultdict(list)
    for each in sorted(inputs, key=lambda each: (_hash(each.name), each.name)):
        compression = each.name.rpartition(".")[2] if is_compressed(each.name) else None
        kinds[each.format, compression, each.pipe and each.name].append(each)
    spans = {}
    for files in kinds.values():
        ends = list(accumulate(each.size + 1 for each in files))
        for each, start, end in zip(files, [0, *ends], ends, strict=False):
            spans[each.name] = [start / ends[-1], end / ends[-1]]
    return spans


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=4).digest())


@dataclass(frozen=True)
class Sample:
    fraction: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.fraction is not None and not 0 < self.fraction <= 1:
            raise UsageError(
                f"--sample is {self.fraction}; give a fraction above 0 and up to 1, such as 0.01."
            )
        if not isinstance(self.seed, Integral):
            raise UsageError(f"--seed is {self.seed!r}; give a whole number.")

    @property
    def settings(self) -> dict[str, float | None]:
        if self.fraction in (None, 1):
            return {"sample": None, "seed": None}
        return {"sample": float(self.fraction or 0), "seed": int(self.seed)}

    def among(self, file: str, rows: Indices) -> Indices:
        """The rows are the steps of a SplitMix64 generator, which the seed and the file start."""
        if self.fraction is None:
            return rows
        start = int.from_bytes(hashlib.blake2b(f"{self.seed}/{file}".encode(), digest_size=8).digest())
        x = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
        return rows[(x >> np.uint64(11)) < self.fraction * 2.0**53]
