"""The log-softmax over the vocabulary, without the logits ever being stored whole.

    log p(target) = z[target] - log(sum of exp(z))

`logit_sums` reduces each block of the vocabulary to a few sums, [panels, blocks * sums], and `log_softmax`
merges those in order. The blocks are those in which the bundle stores the head's weights. Logits are in
base 2 here: their scales and biases have been multiplied by log2(e). The plain reference is in
`test_the_head` in tests/kernels/test_operators.py.
"""

from ..layout import LOG2_E, ROWS
from ..vector.arrays import Channels, IntPanels, Panels, local_array, view
from ..vector.functions import NEGLIGIBLE, exp2, log2, soft_cap
from ..vector.jit import ceil_div, inline
from ..vector.lanes import FLOATS, Ints, equal, fma, full, maximum, where
from ..vector.tasks import Queue, tasks
from .linear import Product, count_tasks, locate_task, multiply_tile

# These are a block's sums. With gap = z - highest, the last three are those of 2^gap times 1, gap and gap².
_HIGHEST, _TARGET, _TOTAL, _GAPS, _SQUARES = range(5)


@inline
def _reduce_block(logits: Channels, target: Ints, sums: Channels) -> None:
    """Writes a block's sums, with the moments if `sums` has room. `target` counts from the block's start."""
    highest = full(NEGLIGIBLE)
    target_logit = full(NEGLIGIBLE)
    for row in range(len(logits)):
        highest = maximum(logits[row], highest)
        target_logit = where(equal(target, row), logits[row], target_logit)
    total = full(0.0)
    for row in range(len(logits)):
        total = total + exp2(logits[row] - highest)
    sums[_HIGHEST] = highest
    sums[_TARGET] = target_logit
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
    product: Product,
    cap: float,
    vocabulary: int,
    block_size: int,
    targets: IntPanels,
    out: Panels,
    scratch: Channels,
) -> None:
    """Writes each block's sums, one block after another, as the channels of `out`."""
    z = local_array(FLOATS, ROWS)
    logits = view(scratch, FLOATS, (product.task_panels, len(scratch) // product.task_panels))
    blocks = ceil_div(vocabulary, block_size)
    sum_count = out.shape[1] // blocks
    for task in tasks(queue, count_tasks(product, blocks)):
        block, first_panel, panels = locate_task(product, blocks, task)
        first = block * block_size
        size = min(block_size, vocabulary - first)
        for tile in range(ceil_div(size, ROWS)):
            for panel in range(panels):
                multiply_tile(product, first // ROWS + tile, first_panel + panel, z)
                results = logits[panel, tile * ROWS :]
                for row in range(ROWS):
                    results[row] = soft_cap(z[row], cap) if cap else z[row]
        for panel in range(panels):
            sums = out[first_panel + panel, block * sum_count : (block + 1) * sum_count]
            _reduce_block(logits[panel, :size], targets[first_panel + panel, 0] - first, sums)


def log_softmax(queue: Queue, x: Panels, blocks: int, out: Panels) -> None:
    """Writes log p(target) in nats. If `out` has room, the mean and variance of log p under p follow."""
    for panel in tasks(queue, len(x)):
        sums = view(x[panel], FLOATS, (blocks, x.shape[1] // blocks))
        highest = full(NEGLIGIBLE)
        target_logit = full(NEGLIGIBLE)
        for block in range(blocks):
            highest = maximum(sums[block, _HIGHEST], highest)
            target_logit = maximum(sums[block, _TARGET], target_logit)
        total = full(0.0)
        for block in range(blocks):
            total = fma(exp2(sums[block, _HIGHEST] - highest), sums[block, _TOTAL], total)
        normalizer = log2(total)
        out[panel, 0] = (target_logit - highest - normalizer) / LOG2_E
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
