"""Groups windows of like length, and lays them out as the graph's inputs."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from ..exporter import LANES, TokenIds
from .windows import Indices, Windows

# A batch costs about as much as this share of a full one's tokens would, for reading the weights once.
_OVERHEAD = 0.047

# A single row after the start token would go to kernels that round otherwise than in a larger batch.
_MIN_LENGTH = 3

_SMALLEST_PACK = 128  # With fewer tokens than this, a batch would wait for its weights.


@dataclass(frozen=True)
class Batch:
    input_ids: Indices  # [windows, length]
    positions: Indices  # [scored], into the flattened input_ids
    targets: Indices  # [scored]


def group(lengths: Indices, budget: int, long_from: int | None = None) -> list[Indices]:
    """Indices of the windows in each batch, largest batch first so that the streams finish together.

    A batch holds `budget` tokens at most, or one window. It ends early at a window so short
    that its padding would cost more than a new batch. Windows over `long_from` keep to themselves.
    """
    order = np.argsort(-lengths, kind="stable")
    descending = lengths[order]
    groups, at = [], 0
    while at < len(order):
        fitting = descending[at : at + max(budget // descending[at], 1)]
        if long_from and fitting[0] > long_from:
            fitting = fitting[fitting > long_from]
        count = (
            int(np.count_nonzero(np.cumsum(fitting[0] - fitting) <= _OVERHEAD * budget))
            if len(fitting) > 1
            else 1
        )
        groups.append(order[at : at + count])
        at += count
    return sorted(groups, key=lambda each: -len(each) * lengths[each[0]])


def pack(lengths: Indices, budget: int, streams: int, long_from: int | None = None) -> list[Indices]:
    """As `group`, for the fused graph, in which windows lie end to end and so need not be of like length.

    Each batch takes the longest windows that still fit, which leaves few of its last panel's lanes empty.
    The last batches are smaller, so that the streams finish together.
    """
    lanes = np.maximum(lengths - 1, 1)  # Position 0 is the start token's, which takes no lane.
    lanes_left = int(lanes.sum())
    batches = []
    is_long = lengths > (long_from or 0)
    for windows in (np.flatnonzero(is_long), np.flatnonzero(~is_long)):
        left = sorted(windows.tolist(), key=lanes.__getitem__)
        sizes = lanes[left].tolist()
        while left:
            wanted = max(min(lanes_left // streams // 2, budget), _SMALLEST_PACK, sizes[-1])
            room = wanted + -wanted % LANES
            batch = []
            while fitting := bisect_right(sizes, room):
                room -= sizes.pop(fitting - 1)
                batch.append(left.pop(fitting - 1))
            batches.append(np.array(batch))
            lanes_left -= int(lanes[batch].sum())
    return sorted(batches, key=lambda batch: -lanes[batch].sum())


def assemble(tokens: TokenIds, windows: Windows, chosen: Indices, start_token: int | None) -> Batch:
    if len(chosen) == 1 and windows.end[at := chosen[0]] - windows.start[at] >= _MIN_LENGTH:
        return _alone(tokens, windows.start[at], windows.first_scored[at], windows.end[at], start_token)
    start, first_scored, end = (
        each[chosen, None] for each in (windows.start, windows.first_scored, windows.end)
    )
    predicted = start + np.arange(
        max((end - start).max(), _MIN_LENGTH)
    )  # [windows, length], places in `tokens`
    input_ids = tokens[np.minimum(predicted, end - 1) - 1].astype(np.int64)
    if start_token is not None:
        input_ids[:, 0] = start_token
    # Each window is padded with its own first token, so nothing of a neighbour enters it.
    input_ids = np.where(predicted < end, input_ids, input_ids[:, :1])
    scored = (first_scored <= predicted) & (predicted < end)
    return Batch(input_ids, np.flatnonzero(scored), tokens[predicted[scored]].astype(np.int64))


def _alone(tokens: TokenIds, start: int, first_scored: int, end: int, start_token: int | None) -> Batch:
    """Most batches of long documents on a CPU are one window, which needs no padding."""
    ids = np.empty(end - start + 1, np.int64)
    ids[0], ids[1:] = tokens[start - 1] if start_token is None else start_token, tokens[start:end]
    return Batch(
        ids[None, :-1], np.arange(first_scored - start, end - start), ids[first_scored - start + 1 :]
    )
