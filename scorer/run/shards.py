"""Divides the rows among shards that never speak to each other.

Each input has a span of [0, 1) in proportion to its size, and each row a point in its file's span. Shard I of
N takes the points in [I/N, (I+1)/N). So one file is split evenly, and of many files each shard opens few.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..corpus import Input, is_compressed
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
