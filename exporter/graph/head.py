"""The log-softmax gather, over tiles of the vocabulary, so that full logits never exist."""

from collections.abc import Iterable
from typing import NamedTuple

from ..decoder import Head
from .builder import Builder, Value
from .linear import Rows

TILE = 512  # Stays in a CPU's cache.
GPU_TILE = 8192  # Fills a GPU.


class Outputs(NamedTuple):
    """Each is the output of a graph of its own, which holds only the nodes that it needs."""

    log_probs: Value  # [scored]
    signals: Value  # [scored, 3]: that, and the mean and variance of log p under p


def log_probs(g: Builder, head: Head, x: Value, targets: Value) -> Outputs:
    """The target's logit is among those that its normalizer sums, so no probability passes 1 in int8."""
    h, step = Rows(g, g.narrow(x), head.mix), TILE if g.device == "cpu" else GPU_TILE
    tiles = (capped(g, g.widen(h.project(head.tile(rows))), head.cap) for rows in head.tiles(step))
    return reduced(g, tiles, step, head.vocabulary, targets)


def reduced(g: Builder, tiles: Iterable[Value], step: int, vocabulary: int, targets: Value) -> Outputs:
    """log p(target) = log p(target | its tile) + log p(its tile), from logits [scored, step] in fp32."""
    targets = g.op("Unsqueeze", targets, [1])
    tile = g.op("Div", targets, step)
    column = g.op("Sub", targets, g.op("Mul", tile, step))
    plain, full = [], []
    for z, left in zip(tiles, range(vocabulary, 0, -step), strict=True):
        at, within = column if left >= step else g.op("Min", column, left - 1), _log_softmax(g, z)
        chosen = g.op("GatherElements", within, at, axis=1)
        # A logit less its log-softmax is the tile's log-sum-exp, whichever column is taken.
        total = g.op("Sub", g.op("GatherElements", z, at, axis=1), chosen)
        # One value leaves each tile, so that any order of execution is done with a tile before the next.
        plain.append(g.op("Concat", chosen, total, axis=1))
        full.append(g.op("Concat", chosen, total, *_moments(g, within, within), axis=1))

    def by_tile(pieces: list[Value], count: int) -> tuple[Value, list[Value]]:
        """The target's log-probability; and [scored, tiles] for log p(tile) and for the further parts."""
        table = g.op("Reshape", g.join(pieces, axis=1), [-1, len(pieces), count])
        chosen, totals, *others = (g.op("Gather", table, part, axis=2) for part in range(count))
        shares = _log_softmax(g, totals)
        return g.op("GatherElements", g.op("Add", chosen, shares), tile, axis=1), [shares, *others]

    target, (shares, means, variances) = by_tile(full, 4)
    moments = _moments(g, shares, g.op("Add", means, shares), variances)
    return Outputs(g.op("Squeeze", by_tile(plain, 2)[0], [1]), g.op("Concat", target, *moments, axis=1))


def capped(g: Builder, z: Value, cap: float | None) -> Value:
    return g.times(g.op("Tanh", g.times(z, 1 / cap)), cap) if cap else z


def _log_softmax(g: Builder, z: Value) -> Value:
    if g.device != "webgpu":  # which has no kernel for it
        return g.op("LogSoftmax", z)
    z = g.op("Sub", z, g.op("ReduceMax", z, [1]) if g.opset >= 18 else g.op("ReduceMax", z, axes=[1]))
    return g.op("Sub", z, g.op("Log", g.op("ReduceSum", g.op("Exp", z), [1])))


def _moments(
    g: Builder, log_weights: Value, values: Value, variances: Value | None = None
) -> tuple[Value, Value]:
    """Each row's weighted mean and variance. `variances` are those within each of the values."""
    weights = g.op("Exp", log_weights)
    mean = g.op("ReduceSum", g.op("Mul", weights, values), [1])
    squares = g.op("Mul", gaps := g.op("Sub", values, mean), gaps)
    squares = g.op("Add", squares, variances) if variances else squares
    return mean, g.op("ReduceSum", g.op("Mul", weights, squares), [1])
