"""Groups windows of like length, and lays them out as the graph's inputs."""

from dataclasses import dataclass

import numpy as np

from ..exporter import Ids
from .windows import Indices, Windows

BATCH_TOKENS = 512

# A batch costs about as much as this many more tokens would, for reading the weights once.
_BATCH_OVERHEAD = 24

# A single row after the start token would go to kernels that round otherwise than in a larger batch.
_MIN_LENGTH = 3


@dataclass(frozen=True)
class Batch:
    input_ids: Indices  # [windows, length]
    positions: Indices  # [scored], into the flattened input_ids
    targets: Indices  # [scored]


def group(lengths: Indices, budget: int) -> list[Indices]:
    """Indices of the windows in each batch, largest batch first so that the streams finish together.

    A batch holds `budget` tokens at most, or one window. It ends early at a window so short
    that its padding would cost more than a new batch.
    """
    order = np.argsort(-lengths, kind="stable")
    descending = lengths[order]
    groups, at = [], 0
    while at < len(order):
        fitting = descending[at : at + max(budget // descending[at], 1)]
        count = int(np.count_nonzero(np.cumsum(fitting[0] - fitting) <= _BATCH_OVERHEAD))
        groups.append(order[at : at + count])
        at += count
    return sorted(groups, key=lambda each: -len(each) * lengths[each[0]])


def assemble(tokens: Ids, windows: Windows, chosen: Indices, start_token: int | None) -> Batch:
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
