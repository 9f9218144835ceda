"""The log-softmax gather, over tiles of the vocabulary, so that full logits never exist."""

from collections.abc import Iterable

from ..decoder import Head
from .builder import GraphBuilder, Outputs, Value
from .stock import LinearInput

TILE = 512  # This many tokens' logits stay in a CPU's cache.
GPU_TILE = 8192  # This many fill a GPU.


def head_log_probs(graph: GraphBuilder, head: Head, x: Value, targets: Value) -> Outputs:
    """Scores `targets` from the final hidden states `x` [scored, width].

    The target's logit is among those that its normalizer sums, so no probability passes 1 in int8.
    """
    hidden = LinearInput(graph, graph.narrow(x), head.mix)
    size = TILE if graph.device == "cpu" else GPU_TILE
    products = (graph.widen(hidden.project(head.tile(rows))) for rows in head.tiles(size))
    tiles = (soft_cap(graph, logits, head.cap) for logits in products)
    return tiled_log_probs(graph, tiles, size, head.vocabulary, targets)


def tiled_log_probs(
    graph: GraphBuilder, tiles: Iterable[Value], size: int, vocabulary: int, targets: Value
) -> Outputs:
    """Returns log p(target | its tile) + log p(its tile), from tiles of logits [scored, size] in fp32."""
    targets = graph.Unsqueeze(targets, [1])
    target_tile = graph.Div(targets, size)
    target_column = graph.Sub(targets, graph.Mul(target_tile, size))
    for_log_probs = []
    for_signals = []
    for logits, left in zip(tiles, range(vocabulary, 0, -size), strict=True):
        column = target_column if left >= size else graph.Min(target_column, left - 1)
        in_tile = _log_softmax(graph, logits)
        chosen = graph.GatherElements(in_tile, column, axis=1)  # [scored, 1]
        # A logit less its log-softmax is the tile's log-sum-exp, whichever column is taken.
        log_sum = graph.Sub(graph.GatherElements(logits, column, axis=1), chosen)
        # One value leaves each tile, so that any order of execution is done with a tile before the next.
        for_log_probs.append(graph.Concat(chosen, log_sum, axis=1))
        for_signals.append(graph.Concat(chosen, log_sum, *_moments(graph, in_tile, in_tile), axis=1))

    def across_tiles(pieces: list[Value], parts: int) -> list[Value]:
        """Returns log p(target) [scored, 1], and then log p(tile) and any further parts [scored, tiles]."""
        table = graph.Reshape(graph.concat(pieces, axis=1), [-1, len(pieces), parts])
        chosen, log_sums, *others = (graph.Gather(table, part, axis=2) for part in range(parts))
        of_tile = _log_softmax(graph, log_sums)
        return [graph.GatherElements(graph.Add(chosen, of_tile), target_tile, axis=1), of_tile, *others]

    of_target, of_tile, means, variances = across_tiles(for_signals, 4)
    moments = _moments(graph, of_tile, graph.Add(means, of_tile), variances)
    log_probs = graph.Squeeze(across_tiles(for_log_probs, 2)[0], [1])
    return Outputs(log_probs, signals=graph.Concat(of_target, *moments, axis=1))


def soft_cap(graph: GraphBuilder, x: Value, cap: float | None) -> Value:
    """Returns cap * tanh(x / cap), or `x` if there is no cap."""
    return graph.scale(graph.Tanh(graph.scale(x, 1 / cap)), cap) if cap else x


def _log_softmax(graph: GraphBuilder, x: Value) -> Value:
    if graph.device != "webgpu":  # WebGPU has no kernel for this operator.
        return graph.LogSoftmax(x)
    x = graph.Sub(x, graph.ReduceMax(x, [1]) if graph.opset >= 18 else graph.ReduceMax(x, axes=[1]))
    return graph.Sub(x, graph.Log(graph.ReduceSum(graph.Exp(x), [1])))


def _moments(graph: GraphBuilder, log_p: Value, values: Value, variances: Value | None = None) -> list[Value]:
    """Returns each row's mean and variance under p. `variances` are those within each of the values."""
    p = graph.Exp(log_p)
    mean = graph.ReduceSum(graph.Mul(p, values), [1])
    gaps = graph.Sub(values, mean)
    squares = graph.Add(graph.Mul(gaps, gaps), variances) if variances else graph.Mul(gaps, gaps)
    return [mean, graph.ReduceSum(graph.Mul(p, squares), [1])]
