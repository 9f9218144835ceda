"""Groups windows into batches, and lays each batch out as the graph's inputs."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..exporter.bundle import LANES
from ..exporter.tokenizer.codec import TokenIds
from .windows import NO_TOKEN, Indices, Windows

LogProbs = NDArray[np.float32]  # [scored], or with signals [scored, 3]: log-probability, mean and variance

# A batch costs about as much as this share of a full one's tokens would, for reading the weights once.
_OVERHEAD = 0.047
# A single row after the start token would go to kernels that round otherwise than in a larger batch.
_MIN_LENGTH = 3
_MIN_PACKED_TOKENS = 128  # With fewer tokens than this, a batch would wait for its weights.


@dataclass(frozen=True)
class Batch:
    """The inputs of a graph, which returns the log-probability of each target at its position."""

    input_ids: Indices  # [windows, length]
    positions: Indices  # [scored], into the flattened input_ids
    targets: Indices  # [scored]

    @classmethod
    def of_one_token(cls, token: int) -> Self:
        """Returns the smallest batch that a graph can run."""
        return cls(np.array([[token]]), np.zeros(1, np.int64), np.zeros(1, np.int64))


def group_by_length(lengths: Indices, budget: int, long_from: int | None = None) -> list[Indices]:
    """Returns the indices of each batch's windows, largest batch first so that the streams end together.

    A batch holds `budget` tokens at most, or one window. It ends early at a window so short that its padding
    would cost more than a new batch. Windows over `long_from` share no batch with the others.
    """
    order = np.argsort(-lengths, kind="stable")
    descending = lengths[order]
    groups = []
    start = 0
    while start < len(order):
        fitting = descending[start : start + max(budget // descending[start], 1)]
        if long_from and fitting[0] > long_from:
            fitting = fitting[fitting > long_from]
        count = len(fitting)
        if count > 1:
            padding = np.cumsum(fitting[0] - fitting)
            count = int(np.count_nonzero(padding <= _OVERHEAD * budget))
        groups.append(order[start : start + count])
        start += count
    return sorted(groups, key=lambda group: -len(group) * lengths[group[0]])


def pack_end_to_end(lengths: Indices, budget: int, streams: int, long_from: int | None) -> list[Indices]:
    """Groups windows for the fused graph, in which they lie end to end and so need not be of like length.

    Each batch takes the longest windows that still fit, which leaves few of its last panel's lanes empty.
    The last batches are smaller, so that the streams end together.
    """
    lanes = np.maximum(lengths - 1, 1)  # Position 0 is the start token's, which takes no lane.
    lanes_left = int(lanes.sum())
    groups = []
    is_long = lengths > (long_from or 0)
    for windows in (np.flatnonzero(is_long), np.flatnonzero(~is_long)):
        unplaced = sorted(windows.tolist(), key=lanes.__getitem__)
        sizes = lanes[unplaced].tolist()
        while unplaced:
            wanted = max(min(lanes_left // streams // 2, budget), _MIN_PACKED_TOKENS, sizes[-1])
            room = (wanted + LANES - 1) // LANES * LANES
            group = []
            while fitting := bisect_right(sizes, room):
                room -= sizes.pop(fitting - 1)
                group.append(unplaced.pop(fitting - 1))
            groups.append(np.array(group))
            lanes_left -= int(lanes[group].sum())
    return sorted(groups, key=lambda group: -lanes[group].sum())


def assemble_batch(
    tokens: TokenIds, windows: Windows, group: Indices, is_scored: NDArray[np.bool_] | None = None
) -> Batch:
    """Returns the batch of the windows whose indices are in `group`, padded to the longest of them.

    `is_scored` has a value for each token, if a window may hold unscored ones between those that it scores.
    """
    first = group[0]
    if len(group) == 1 and windows.end[first] - windows.start[first] >= _MIN_LENGTH and is_scored is None:
        # Most batches of long documents on a CPU are one window, which needs no padding.
        start = windows.start[first]
        ids = np.empty(windows.end[first] - start + 1, np.int64)
        ids[0] = tokens[start - 1] if windows.first_input[first] == NO_TOKEN else windows.first_input[first]
        ids[1:] = tokens[start : windows.end[first]]
        unscored = windows.first_scored[first] - start
        return Batch(ids[None, :-1], np.arange(unscored, len(ids) - 1), ids[unscored + 1 :])
    start = windows.start[group, None]
    end = windows.end[group, None]
    predicted = start + np.arange(max((end - start).max(), _MIN_LENGTH))  # [windows, length], into tokens
    within = np.minimum(predicted, end - 1)
    input_ids = tokens[within - 1].astype(np.int64)
    first_inputs = windows.first_input[group]
    input_ids[:, 0] = np.where(first_inputs == NO_TOKEN, input_ids[:, 0], first_inputs)
    # Each window is padded with its own first token, so nothing of a neighbour enters it.
    input_ids = np.where(predicted < end, input_ids, input_ids[:, :1])
    scored = (windows.first_scored[group, None] <= predicted) & (predicted < end)
    if is_scored is not None:
        scored &= is_scored[within]
    return Batch(input_ids, np.flatnonzero(scored), tokens[predicted[scored]].astype(np.int64))
