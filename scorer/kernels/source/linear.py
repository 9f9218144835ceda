"""Linear layers in int8, with all that follows the product done while its tile is in the cache.

    y[output] = scale[output] * sum over groups of step[group] * (weights · codes - offset) + bias[output]

The inputs form one or more groups of channels, each with its own step for each token. `offsets` is the
zero point times the sum of a group's weights.

A task is one block of outputs for one pass of a few panels, which share each tile's weights.
"""

from typing import NamedTuple

from ..layout import ROWS
from ..vector.arrays import Channels, IntPanels, Panels, Tiles, Vector, prefetch, stack_of, view_as
from ..vector.functions import activate
from ..vector.jit import ceil_div, full, inline
from ..vector.lanes import FLOATS, fma, to_floats
from ..vector.product import multiply_int8
from ..vector.tasks import Queue, tasks
from .quantize import quantize_panel

as_floats = view_as(FLOATS)
_local_floats = stack_of(FLOATS)

_CHUNK_PANELS = 16  # A block of weights comes from memory once for this many panels.


class Product(NamedTuple):
    """The operands of a linear layer."""

    codes: IntPanels  # [panels, words]
    steps: Panels  # [panels, groups]
    group_words: int
    weights: Tiles  # [tiles, words, ROWS]
    offsets: Tiles  # [tiles, groups, ROWS]
    scales: Vector  # [tiles * ROWS]
    biases: Vector  # [tiles * ROWS]


@inline
def task_count(panels: int, pass_panels: int, blocks: int) -> int:
    """Returns the number of tasks that cover all the panels and blocks."""
    return ceil_div(panels, pass_panels) * blocks


@inline
def task_place(task: int, panels: int, pass_panels: int, blocks: int) -> tuple[int, int, int]:
    """Returns a task's block, its first panel and its number of panels.

    Consecutive tasks share a block, so that its weights are still in a cache.
    """
    chunk_passes = _CHUNK_PANELS // pass_panels
    chunk, within = divmod(task, chunk_passes * blocks)
    passes = min(chunk_passes, ceil_div(panels, pass_panels) - chunk * chunk_passes)
    first = (chunk * chunk_passes + within % passes) * pass_panels
    return within // passes, first, min(pass_panels, panels - first)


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


def linear(
    queue: Queue,
    codes: IntPanels,
    steps: Panels,
    group_words: int,
    weights: Tiles,
    offsets: Tiles,
    scales: Vector,
    biases: Vector,
    pass_panels: int,
    block_tiles: int,
    residual: Panels,
    out: Panels,
) -> None:
    """Computes out = y + residual, or y alone if `residual` is empty."""
    product = Product(codes, steps, group_words, weights, offsets, scales, biases)
    y = _local_floats(ROWS)
    blocks = ceil_div(len(weights), block_tiles)
    for task in tasks(queue, task_count(len(codes), pass_panels, blocks)):
        block, first_panel, panels = task_place(task, len(codes), pass_panels, blocks)
        for tile in range(block * block_tiles, min((block + 1) * block_tiles, len(weights))):
            first = tile * ROWS
            rows = min(ROWS, out.shape[1] - first)
            for panel in range(first_panel, first_panel + panels):
                results = out[panel, first:]
                prefetch(results, ROWS)
                if len(residual):
                    prefetch(residual[panel, first:], ROWS)
                multiply_tile(product, tile, panel, y)
                if len(residual):
                    earlier = residual[panel, first:]
                    for row in range(rows):
                        results[row] = y[row] + earlier[row]
                else:
                    for row in range(rows):
                        results[row] = y[row]


def activated_linear(
    queue: Queue,
    codes: IntPanels,
    steps: Panels,
    group_words: int,
    weights: Tiles,
    offsets: Tiles,
    scales: Vector,
    biases: Vector,
    pass_panels: int,
    activation: int,
    gated: int,
    outputs: int,
    group: int,
    mix: int,
    out_codes: IntPanels,
    out_steps: Panels,
    scratch: Channels,
) -> None:
    """Quantizes activation(y), or activation(gate) * up where the rows of gate and up take turns.

    Each `group` of outputs gets its own step, so it is quantized at once and never stored as floats.
    """
    product = Product(codes, steps, group_words, weights, offsets, scales, biases)
    y = _local_floats(ROWS)
    hidden = as_floats(scratch, (pass_panels, len(scratch) // pass_panels))
    tile_outputs = ROWS // 2 if gated else ROWS
    blocks = out_steps.shape[1]
    for task in tasks(queue, task_count(len(codes), pass_panels, blocks)):
        block, first_panel, panels = task_place(task, len(codes), pass_panels, blocks)
        first_tile = block * group // tile_outputs
        channels = min(group, outputs - block * group)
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
            words = out_codes[first_panel + panel, block * group // 4 :]
            out_steps[first_panel + panel, block] = quantize_panel(hidden[panel, :channels], mix, words)
