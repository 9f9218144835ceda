"""The log-softmax gather, over tiles of the vocabulary, so that full logits never exist."""

from collections.abc import Callable

import numpy as np

from .builder import Builder, Value
from .decoder import Architecture, Decoder, Linear

TILE = 512


def tiles(shape: Architecture) -> list[slice]:
    return [slice(start, min(start + TILE, shape.vocabulary)) for start in range(0, shape.vocabulary, TILE)]


def output_tile(decoder: Decoder, rows: slice) -> Linear:
    return Linear(decoder.output_embedding[rows].astype(np.float32))


def log_probs(g: Builder, shape: Architecture, logits: Callable[[slice], Value], targets: Value) -> Value:
    """log p(target) = log p(target | its tile) + log p(its tile).

    `logits` gives [scored, tile] for a range of the vocabulary.
    """
    targets = g.op("Unsqueeze", targets, [1])
    tile, column = g.op("Div", targets, TILE), g.op("Mod", targets, TILE)
    pairs = []
    for rows in tiles(shape):
        z, size = logits(rows), rows.stop - rows.start
        at = column if size == TILE else g.op("Min", column, size - 1)
        within = g.op("GatherElements", g.op("LogSoftmax", z), at, axis=1)
        # A logit less its log-softmax is the tile's log-sum-exp, whichever column is taken.
        total = g.op("Sub", g.op("GatherElements", z, at, axis=1), within)
        # One value leaves each tile, so that any order of execution is done with a tile before the next.
        pairs.append(g.op("Concat", within, total, axis=1))
    table = g.op("Reshape", g.join(pairs, axis=1), [-1, len(pairs), 2])  # [scored, tiles, 2]
    within, totals = (g.op("Gather", table, part, axis=2) for part in (0, 1))
    by_tile = g.op("Add", within, g.op("LogSoftmax", totals))
    return g.op("Squeeze", g.op("GatherElements", by_tile, tile, axis=1), [1])
