"""Linear layers in int8, with all that follows the product done while its tile is in the cache.

    y[output] = scale[output] * sum over groups of step[group] * (weights · codes - offset) + bias[output]

The inputs form one or more groups of channels, each with its own step for each token. An offset is the zero
point times the sum of a group's weights. `Product` gives the layouts.

A task is one block of outputs for a few panels, which share each tile's weights. operators.py chooses both
sizes to suit the caches. The plain reference is `random_linear` in tests/kernels/test_operators.py.
"""

from typing import NamedTuple

from ..layout import ROWS
from ..vector.arrays import Channels, IntPanels, Panels, Scalars, Tiles, local_array, prefetch, view
from ..vector.functions import activate
from ..vector.jit import ceil_div, inline
from ..vector.lanes import FLOATS, fma, full, to_floats
from ..vector.product import multiply_int8
from ..vector.tasks import Queue, tasks
from .quantize import quantize_panel

_CHUNK_PANELS = 16  # A block of weights comes from memory once for this many panels.


class Product(NamedTuple):
    """The operands of a linear layer, and the number of panels in a task."""

    codes: IntPanels  # [panels, words]
    steps: Panels  # [panels, groups]
    group_words: int
    weights: Tiles  # [tiles, words, ROWS]
    offsets: Tiles  # [tiles, groups, ROWS]
    scales: Scalars  # [tiles * ROWS]
    biases: Scalars  # [tiles * ROWS]
    task_panels: int


@inline
def count_tasks(product: Product, blocks: int) -> int:
    """Returns the number of tasks that cover all the panels, and that many blocks of outputs."""
    return ceil_div(len(product.codes), product.task_panels) * blocks


@inline
def locate_task(product: Product, blocks: int, task: int) -> tuple[int, int, int]:
    """Returns a task's block, its first panel and its number of panels.

    Consecutive tasks share a block, so that its weights are still in a cache.
    """
    tasks_per_chunk = _CHUNK_PANELS // product.task_panels  # These counts are for one block.
    chunk, index = divmod(task, tasks_per_chunk * blocks)
    chunk_tasks = min(tasks_per_chunk, count_tasks(product, 1) - chunk * tasks_per_chunk)
    first_panel = (chunk * tasks_per_chunk + index % chunk_tasks) * product.task_panels
    return index // chunk_tasks, first_panel, min(product.task_panels, len(product.codes) - first_panel)


@inline
def multiply_tile(product: Product, tile: int, panel: int, y: Channels) -> None:
    """Writes the formula's y for the ROWS outputs of one tile."""
    for row in range(ROWS):
        y[row] = full(0.0)
    for group in range(product.steps.shape[1]):
        first = group * product.group_words
        codes = product.codes[panel, first : first + product.group_words]
        sums = multiply_int8(product.weights[tile, first], 4 * ROWS, 4, codes)
        offsets = product.offsets[tile, group]
        step = product.steps[panel, group]
        for row in range(ROWS):
            y[row] = fma(to_floats(sums[row] - offsets[row]), step, y[row])
    scales = product.scales[tile * ROWS :]
    biases = product.biases[tile * ROWS :]
    for row in range(ROWS):
        y[row] = fma(y[row], scales[row], biases[row])


def linear(queue: Queue, product: Product, block_tiles: int, residual: Panels, out: Panels) -> None:
    """Computes out = y + residual, or y alone if `residual` is empty."""
    y = local_array(FLOATS, ROWS)
    blocks = ceil_div(len(product.weights), block_tiles)
    for task in tasks(queue, count_tasks(product, blocks)):
        block, first_panel, panels = locate_task(product, blocks, task)
        for tile in range(block * block_tiles, min((block + 1) * block_tiles, len(product.weights))):
            first = tile * ROWS
            rows = min(ROWS, out.shape[1] - first)
            for panel in range(first_panel, first_panel + panels):
                results = out[panel, first:]
                prefetch(results, ROWS)
                if len(residual):
                    prefetch(residual[panel, first:], ROWS)
                multiply_tile(product, tile, panel, y)
                if len(residual):
                    residuals = residual[panel, first:]
                    for row in range(rows):
                        results[row] = y[row] + residuals[row]
                else:
                    for row in range(rows):
                        results[row] = y[row]


def activated_linear(
    queue: Queue,
    product: Product,
    activation: int,
    gated: int,
    factors: Panels,
    factor_gains: Scalars,
    outputs: int,
    group_size: int,
    hadamard_size: int,
    out_codes: IntPanels,
    out_steps: Panels,
    scratch: Channels,
) -> None:
    """Quantizes activation(y), or activation(gate) * up where the rows of gate and up alternate.

    Unless `factors` is empty, activation(y) is multiplied by them and by their gains, as an output gate is.

    Each group of outputs gets its own step, so it is quantized at once and never stored as floats.
    """
    y = local_array(FLOATS, ROWS)
    hidden = view(scratch, FLOATS, (product.task_panels, len(scratch) // product.task_panels))
    tile_outputs = ROWS // 2 if gated else ROWS
    blocks = out_steps.shape[1]
    for task in tasks(queue, count_tasks(product, blocks)):
        block, first_panel, panels = locate_task(product, blocks, task)
        first_tile = block * group_size // tile_outputs
        channels = min(group_size, outputs - block * group_size)
        for tile in range(ceil_div(channels, tile_outputs)):
            for panel in range(panels):
                multiply_tile(product, first_tile + tile, first_panel + panel, y)
                results = hidden[panel, tile * tile_outputs :]
                if gated:
                    for row in range(ROWS // 2):
                        results[row] = activate(activation, y[2 * row]) * y[2 * row + 1]
                else:
                    for row in range(ROWS):
                        results[row] = activate(activation, y[row])
        for panel in range(panels):
            if len(factors):
                first = block * group_size
                for channel in range(channels):
                    factor = factors[first_panel + panel, first + channel] * factor_gains[first + channel]
                    hidden[panel, channel] = hidden[panel, channel] * factor
            codes = out_codes[first_panel + panel, block * group_size // 4 :]
            step = quantize_panel(hidden[panel, :channels], hadamard_size, codes)
            out_steps[first_panel + panel, block] = step
