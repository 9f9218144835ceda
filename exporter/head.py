"""The log-softmax gather, over tiles of the vocabulary, so that full logits never exist."""

from .builder import Builder, Value
from .decoder import Head
from .linears import Rows

TILE = 512  # Stays in a CPU's cache.
GPU_TILE = 8192  # Fills a GPU.


def log_probs(g: Builder, head: Head, x: Value, targets: Value) -> Value:
    """log p(target) = log p(target | its tile) + log p(its tile). Both are normalized in fp32.

    The target's logit is one of the numbers that its normalizer sums, so no probability passes 1 in int8.
    """
    h, step = Rows(g, g.narrow(x), head.mix), TILE if g.device == "cpu" else GPU_TILE
    targets = g.op("Unsqueeze", targets, [1])
    tile = g.op("Div", targets, step)
    column = g.op("Sub", targets, g.op("Mul", tile, step))
    pairs = []
    for rows in head.tiles(step):
        z, size = capped(g, g.widen(h.project(head.tile(rows))), head.cap), rows.stop - rows.start
        at = column if size == step else g.op("Min", column, size - 1)
        within = log_softmax_at(g, z, at)
        # A logit less its log-softmax is the tile's log-sum-exp, whichever column is taken.
        total = g.op("Sub", g.op("GatherElements", z, at, axis=1), within)
        # One value leaves each tile, so that any order of execution is done with a tile before the next.
        pairs.append(g.op("Concat", within, total, axis=1))
    table = g.op("Reshape", g.join(pairs, axis=1), [-1, len(pairs), 2])  # [scored, tiles, 2]
    within, totals = (g.op("Gather", table, part, axis=2) for part in (0, 1))
    within = g.op("GatherElements", within, tile, axis=1)
    return g.op("Squeeze", g.op("Add", within, log_softmax_at(g, totals, tile)), [1])


def log_softmax_at(g: Builder, z: Value, at: Value) -> Value:
    """Of each row of `z`, at its column `at` [rows, 1]."""
    if g.device != "webgpu":
        return g.op("GatherElements", g.op("LogSoftmax", z), at, axis=1)
    # WebGPU has no LogSoftmax.
    highest = g.op("ReduceMax", z, [1]) if g.opset >= 18 else g.op("ReduceMax", z, axes=[1])
    z = g.op("Sub", z, highest)
    return g.op(
        "Sub", g.op("GatherElements", z, at, axis=1), g.op("Log", g.op("ReduceSum", g.op("Exp", z), [1]))
    )


def capped(g: Builder, z: Value, cap: float | None) -> Value:
    return g.times(g.op("Tanh", g.times(z, 1 / cap)), cap) if cap else z
