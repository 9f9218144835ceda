"""The log-softmax over the vocabulary, without the logits ever being stored whole.

    log p(target) = z[target] - log(sum of exp(z))

`logit_sums` reduces each block of the vocabulary to a few sums, and `log_softmax` merges those in order.
Logits are in bits here: their scales and biases have been multiplied by log2(e).
"""

from ..layout import LOG2_E, ROWS
from ..vector.arrays import Channels, IntPanels, Panels, Tiles, Vector, stack_of
from ..vector.functions import NEGLIGIBLE, exp2, log2, soft_cap
from ..vector.jit import ceil_div, full, inline
from ..vector.lanes import FLOATS, Ints, equal, fma, maximum, where
from ..vector.tasks import Queue, tasks
from .linear import Product, as_floats, multiply_tile, task_count, task_place

# A block's sums. With gap = z - highest, the last three are those of 2^gap times 1, gap and gap².
_HIGHEST, _TARGET, _TOTAL, _GAPS, _SQUARES = range(5)

_local_floats = stack_of(FLOATS)


@inline
def _reduce(logits: Channels, target: Ints, sums: Channels) -> None:
    """`target` counts from the block's start. `sums` has room for the moments if they are wanted."""
    highest = full(NEGLIGIBLE)
    chosen = full(NEGLIGIBLE)
    for row in range(len(logits)):
        highest = maximum(logits[row], highest)
        chosen = where(equal(target, row), logits[row], chosen)
    total = full(0.0)
    for row in range(len(logits)):
        total = total + exp2(logits[row] - highest)
    sums[_HIGHEST] = highest
    sums[_TARGET] = chosen
    sums[_TOTAL] = total
    if len(sums) > _GAPS:
        gaps = full(0.0)
        squares = full(0.0)
        for row in range(len(logits)):
            gap = logits[row] - highest
            weighted = exp2(gap) * gap
            gaps = gaps + weighted
            squares = fma(weighted, gap, squares)
        sums[_GAPS] = gaps
        sums[_SQUARES] = squares


def logit_sums(
    queue: Queue,
    codes: IntPanels,
    steps: Panels,
    group_words: int,
    weights: Tiles,
    offsets: Tiles,
    scales: Vector,
    biases: Vector,
    pass_panels: int,
    cap: float,
    vocabulary: int,
    block_size: int,
    targets: IntPanels,
    out: Panels,
    scratch: Channels,
) -> None:
    """Writes each block's sums, one block after another, as the channels of `out`."""
    product = Product(codes, steps, group_words, weights, offsets, scales, biases)
    z = _local_floats(ROWS)
    logits = as_floats(scratch, (pass_panels, len(scratch) // pass_panels))
    blocks = ceil_div(vocabulary, block_size)
    count = out.shape[1] // blocks
    for task in tasks(queue, task_count(len(codes), pass_panels, blocks)):
        block, first_panel, panels = task_place(task, len(codes), pass_panels, blocks)
        first = block * block_size
        size = min(block_size, vocabulary - first)
        for tile in range(ceil_div(size, ROWS)):
            for panel in range(panels):
                multiply_tile(product, first // ROWS + tile, first_panel + panel, z)
                results = logits[panel, tile * ROWS :]
                for row in range(ROWS):
                    results[row] = soft_cap(z[row], cap) if cap else z[row]
        for panel in range(panels):
            sums = out[first_panel + panel, block * count : (block + 1) * count]
            _reduce(logits[panel, :size], targets[first_panel + panel, 0] - first, sums)


def log_softmax(queue: Queue, x: Panels, blocks: int, out: Panels) -> None:
    """Writes log p(target) in nats. If `out` has room, the mean and variance of log p under p follow."""
    for panel in tasks(queue, len(x)):
        sums = as_floats(x[panel], (blocks, x.shape[1] // blocks))
        highest = full(NEGLIGIBLE)
        chosen = full(NEGLIGIBLE)
        for block in range(blocks):
            highest = maximum(sums[block, _HIGHEST], highest)
            chosen = maximum(sums[block, _TARGET], chosen)
        total = full(0.0)
        for block in range(blocks):
            total = fma(exp2(sums[block, _HIGHEST] - highest), sums[block, _TOTAL], total)
        normalizer = log2(total)
        out[panel, 0] = (chosen - highest - normalizer) / LOG2_E
        if out.shape[1] > 1:
            gaps = full(0.0)
            squares = full(0.0)
            for block in range(blocks):
                shift = sums[block, _HIGHEST] - highest
                shifted_gaps = fma(shift, sums[block, _TOTAL], sums[block, _GAPS])
                shifted_squares = fma(shift, shifted_gaps + sums[block, _GAPS], sums[block, _SQUARES])
                gaps = fma(exp2(shift), shifted_gaps, gaps)
                squares = fma(exp2(shift), shifted_squares, squares)
            mean = gaps / total
            out[panel, 1] = (mean - normalizer) / LOG2_E
            out[panel, 2] = maximum(0.0, squares / total - mean * mean) / LOG2_E**2
