"""The log-softmax gather, over tiles of the vocabulary, so that full logits never exist."""

from .builder import Builder, Value
from .decoder import Architecture, Head
from .layers import normalize
from .linears import Rows

TILE = 512


def tiles(shape: Architecture) -> list[slice]:
    return [slice(start, min(start + TILE, shape.vocabulary)) for start in range(0, shape.vocabulary, TILE)]


def log_probs(g: Builder, shape: Architecture, head: Head, x: Value, targets: Value) -> Value:
    """log p(target) = log p(target | its tile) + log p(its tile).

    The target's logit is one of the numbers that its normalizer sums, so no probability passes 1 in int8.
    """
    h = Rows(g, normalize(g, shape, head.norm, x), head.mix)
    targets = g.op("Unsqueeze", targets, [1])
    tile, column = g.op("Div", targets, TILE), g.op("Mod", targets, TILE)
    pairs = []
    for rows in tiles(shape):
        z, size = h.project(head.tile(rows)), rows.stop - rows.start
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
