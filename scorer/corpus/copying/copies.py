"""The files that are made of one input, and which of its records goes to which."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..formats.records import RecordChunk
from ..io.text_stream import File

T = TypeVar("T")
Chunks = Generator[RecordChunk, None, None]
Targets = NDArray[np.int8]  # For each record, this has the number of the file that gets it, or DROPPED.

DROPPED = -1
FIELD_PREFIX = "fastppl_"  # It begins the name of each added score.

_PREPARED_ROWS = 1 << 14


class NoRoomError(Exception):
    """A file's records cannot gain scores. The message says why, and is to follow a colon."""


class AddedScores(NamedTuple):
    """The columns of numbers that each copied record gains. Its `tokens` is 0 if it was not scored."""

    schema: pa.Schema
    read: Callable[[int, int], pa.RecordBatch]  # It is given the first row, and the row after the last.


@dataclass(frozen=True)
class Copies:
    """The open files to write, and what goes into them."""

    files: Sequence[File]
    targets: Targets
    scores: AddedScores | None = None
    is_checked: bool = False  # The chunks that the copying yields will be parsed, and not only counted.

    def targets_from(self, start: int, count: int) -> Targets:
        """Returns the targets of some consecutive records. Any that the input has gained are dropped."""
        targets = self.targets[start : start + count]
        if len(targets) < count:
            return np.pad(targets, (0, count - len(targets)), constant_values=DROPPED)
        return targets

    def scores_of(self, start: int, is_wanted: NDArray[np.bool_]) -> pa.RecordBatch:
        """Returns the scores of the wanted ones among the records from `start` on. There must be one."""
        assert self.scores
        wanted = np.flatnonzero(is_wanted)
        return self.scores.read(start, start + int(wanted[-1]) + 1).take(wanted)

    def one_by_one(
        self, spell: Callable[[pa.RecordBatch], Iterable[T]] | None = None
    ) -> Iterator[tuple[int, T | None]]:
        """Yields each record's target without end, with its scores, if any, as `spell` writes them."""

        def prepare(start: int) -> Iterable[tuple[int, T | None]]:
            targets = self.targets[start : start + _PREPARED_ROWS].tolist()
            if self.scores and spell:
                return zip(targets, spell(self.scores.read(start, start + len(targets))), strict=True)
            return zip(targets, repeat(None))

        known = chain.from_iterable(map(prepare, range(0, len(self.targets), _PREPARED_ROWS)))
        return chain(known, repeat((DROPPED, None)))


def counted_chunk(rows: int) -> RecordChunk:
    """Returns a chunk that will not be parsed."""
    return RecordChunk(rows, lambda _: pa.nulls(0))
