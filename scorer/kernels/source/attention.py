"""Causal attention over windows that lie end to end, with both products in int16.

    out[token] = softmax(scale * query[token] · keys) values

A token sees the start token's key and value, which are exact, and those of its own window up to itself.
`positions` counts each window's tokens from 1, and is 0 in lanes that only fill a panel.

Sums of integers are exact, and blocks of keys are counted from their window's start. So no bit of a
result depends on where its window lies in the batch, or on later tokens.

Each query, key and value has its own step:
- A query or key is scaled to a length of 32,767, so that no product of two overflows.
- A value is scaled by a power of two, whose exponent is added to its score. The probabilities then carry
  the values' steps, and `value_factors` takes those out again for the softmax's sum.
"""

from typing import NamedTuple

from numba import types

from ..layout import ATTENTION_SPARE_PANELS, ATTENTION_STEP_ROWS, ATTENTION_VECTORS, LANES, ROWS
from ..vector.arrays import Array, Channels, IntPanels, Matrix, Panels, Vector, prefetch, stack_of, view_as
from ..vector.functions import NEGLIGIBLE, ROUNDING, exp2, larger_magnitude, rounded_pair, soft_cap
from ..vector.jit import ceil_div, compiled, full, inline, lane_numbers
from ..vector.lanes import (
    FLOATS,
    INTS,
    SHORTS,
    Floats,
    bits,
    fma,
    from_bits,
    maximum,
    minimum,
    sqrt,
    to_floats,
    to_shorts,
    where,
)
from ..vector.product import multiply_int16
from ..vector.tasks import Queue, tasks

_KEY_BLOCK = 128  # The scores of this many keys fit the first-level cache.
# A block's products of a probability and a value must fit an int32: 7 + 14 + 10 bits.
_PROBABILITY_BITS = 14
_VALUE_BITS = 10
_LARGEST_VALUE = 2**_VALUE_BITS - 1
_LENGTH = 32767.0
_BLOCK_PAIRS = _KEY_BLOCK // 2
_TASK_PANELS = 8

_as_floats = view_as(FLOATS)
_as_ints = view_as(INTS)
_as_shorts = view_as(SHORTS)
_as_float32 = view_as(types.float32)
_as_int32 = view_as(types.int32)
_as_int16 = view_as(types.int16)
_local_floats = stack_of(FLOATS)
_local_ints = stack_of(INTS)


class Head(NamedTuple):
    """The keys and values of one head. Along their last axis lie all the batch's tokens."""

    keys: Array  # [head size / 2, tokens] of words, each a pair of channels
    values: Array  # [head size, tokens] of int16
    key_steps: Vector
    value_exponents: Vector
    value_factors: Vector  # 2^-exponent


@compiled
def _rotate(x: Channels, cos: Channels, sin: Channels, out: Channels) -> None:
    """Turns channels i and i + len(cos) by the angle i, and copies the others."""
    half = len(cos)
    for channel in range(half):
        first = x[channel]
        second = x[channel + half]
        out[channel] = first * cos[channel] - second * sin[channel]
        out[channel + half] = second * cos[channel] + first * sin[channel]
    for channel in range(2 * half, len(x)):
        out[channel] = x[channel]


@inline
def _quantize_by_length(x: Channels, words: Array, column: int) -> Floats:
    """Writes pairs of channels in int16 down a column of `words`, and returns their step."""
    squares = full(1e-30)
    for channel in range(len(x)):
        squares = squares + x[channel] * x[channel]
    length = sqrt(squares)
    factor = _LENGTH / length
    for pair in range(len(words)):
        words[pair, column] = rounded_pair(x[2 * pair] * factor, x[2 * pair + 1] * factor)
    return length * (1 / _LENGTH)


@compiled
def _store_panel(head: Head, panel: int, key: Channels, value: Channels) -> None:
    """Quantizes one panel's keys and values into their place in `head`."""
    panels = len(head.key_steps) // LANES
    key_step = _quantize_by_length(key, _as_ints(head.keys, (len(head.keys), panels)), panel)

    largest = full(1e-20)
    for channel in range(len(value)):
        largest = larger_magnitude(value[channel], largest)
    # The exponent is kept finite even for NaN, which would spread through a probability of zero.
    bound = minimum(largest * (2 / _LARGEST_VALUE), 1e20)
    exponent = (bits(bound) >> 23) - 127
    factor = from_bits((127 - exponent) << 23)
    values = _as_shorts(head.values, (len(head.values), panels))
    for channel in range(len(value)):
        values[channel, panel] = to_shorts(bits(fma(value[channel], factor, ROUNDING)))
    # A value that is NaN or too large spoils its key's step instead, which only its readers see.
    _as_floats(head.key_steps, (panels,))[panel] = key_step + (largest * 1e17) * 0.0
    _as_floats(head.value_exponents, (panels,))[panel] = to_floats(exponent)
    _as_floats(head.value_factors, (panels,))[panel] = factor


@compiled
def _score_keys(
    head: Head,
    query: Array,
    query_step: Floats,
    cap: float,
    first_key: int,
    first_token: int,
    window: int,
    scores: Channels,
) -> Floats:
    """Fills `scores`, in bits, for the panel whose lane 0 is `first_token`. Returns the highest."""
    tokens = lane_numbers() + first_token
    highest = full(NEGLIGIBLE)
    for tile in range(len(scores) // ROWS):
        key = first_key + tile * ROWS
        sums = multiply_int16(head.keys[0, key:], head.keys.strides[0], 4, query)
        steps = head.key_steps[key:]
        exponents = head.value_exponents[key:]
        results = scores[tile * ROWS :]
        all_lanes_see_all = first_token + LANES - window <= key and key + ROWS <= first_token + 1
        if all_lanes_see_all and not cap:
            for row in range(ROWS):
                score = fma(to_floats(sums[row]) * steps[row], query_step, exponents[row])
                results[row] = score
                highest = maximum(score, highest)
        else:
            for row in range(ROWS):
                score = to_floats(sums[row]) * steps[row]
                if cap:
                    score = soft_cap(score * query_step, cap) + exponents[row]
                else:
                    score = fma(score, query_step, exponents[row])
                distance = tokens - (key + row)
                score = where((distance > -1) & (distance < window), score, NEGLIGIBLE)
                results[row] = score
                highest = maximum(score, highest)
    return highest


@compiled
def _weigh_keys(scores: Channels, reference: Floats, value_factors: Vector, probabilities: Array) -> Floats:
    """Writes 2^(score - reference) for pairs of keys in int16, and returns the softmax's sum of them."""
    total = full(0.0)
    for pair in range(len(probabilities)):
        first = exp2(scores[2 * pair] - reference)
        second = exp2(scores[2 * pair + 1] - reference)
        probabilities[pair] = rounded_pair(first, second)
        total = total + fma(first, value_factors[2 * pair], second * value_factors[2 * pair + 1])
    return total


@compiled
def _add_values(
    head: Head, first_key: int, probabilities: Array, weight: Floats, decay: Floats, out: Channels
) -> None:
    """Computes out = out * decay + (probabilities · values) * weight."""
    for tile in range(len(out) // ROWS):
        sums = multiply_int16(head.values[tile * ROWS, first_key:], 4, head.values.strides[0], probabilities)
        results = out[tile * ROWS :]
        for row in range(ROWS):
            results[row] = fma(to_floats(sums[row]), weight, results[row] * decay)


@compiled
def _attend_panel(
    head: Head,
    query: Array,
    query_step: Floats,
    cap: float,
    positions: Array,
    first_token: int,
    window: int,
    start_score: Floats,
    out: Channels,
) -> Floats:
    """Adds the weighted values to `out`, which holds the start token's. Returns the sum of the weights."""
    scores = _local_floats(_KEY_BLOCK)
    probabilities = _local_ints(_BLOCK_PAIRS)
    reference = start_score  # The weights so far are relative to 2^reference.
    total = full(1.0)
    end_lane = 0
    while end_lane < LANES:
        # The lanes from first_lane to end_lane are of one window.
        first_lane = end_lane
        end_lane += 1
        while end_lane < LANES and positions[end_lane] > 1:
            end_lane += 1
        if positions[first_lane] < 1:
            continue
        in_window = (lane_numbers() > first_lane - 1) & (lane_numbers() < end_lane)
        end = first_token + end_lane
        start = max(first_token + first_lane + 1 - positions[first_lane], 0)
        oldest = max(first_token + first_lane + 1 - window, start)
        first_key = oldest - (oldest - start) % ROWS
        while first_key < end:
            block_end = first_key - (first_key - start) % _KEY_BLOCK + _KEY_BLOCK
            keys = ceil_div(min(block_end, end) - first_key, ROWS) * ROWS
            highest = _score_keys(head, query, query_step, cap, first_key, first_token, window, scores[:keys])
            block_reference = highest - _PROBABILITY_BITS
            pairs = probabilities[: keys // 2]
            block_total = _weigh_keys(scores, block_reference, head.value_factors[first_key:], pairs)
            # The online softmax: what was summed and what is new are brought to one reference.
            block_reference = where(in_window, block_reference, 2 * NEGLIGIBLE)
            raised = maximum(block_reference, reference)
            decay = exp2(reference - raised)
            weight = exp2(block_reference - raised)
            total = fma(where(in_window, block_total, 0.0), weight, total * decay)
            _add_values(head, first_key, pairs, weight, decay, out)
            reference = raised
            first_key = block_end
    return total


@inline
def _lay_out(scratch: Channels, size: int, panels: int) -> tuple[Head, Channels, Channels, Array]:
    """Divides a worker's memory among a head, two vectors of `size` channels and a query's words."""
    # One spare panel is read by the last keys' tile. An odd count spreads the rows over the cache's sets.
    panels = (panels + ATTENTION_SPARE_PANELS - 1) | 1
    tokens = panels * LANES
    rows = _as_floats(scratch[ATTENTION_VECTORS * size :], (size + ATTENTION_STEP_ROWS, panels))
    head = Head(
        _as_int32(rows, (size // 2, tokens)),
        _as_int16(rows[size // 2], (size, tokens)),
        _as_float32(rows[size], (tokens,)),
        _as_float32(rows[size + 1], (tokens,)),
        _as_float32(rows[size + 2], (tokens,)),
    )
    for panel in range(panels):
        rows[size + 2, panel] = full(0.0)
    for channel in range(2 * size):
        scratch[channel] = full(0.0)
    return head, scratch[:size], scratch[size : 2 * size], _as_ints(scratch[2 * size :], (size // 2,))


def attention(
    queue: Queue,
    query: Panels,
    key: Panels,
    value: Panels,
    positions: IntPanels,
    cos: Panels,
    sin: Panels,
    start_key: Matrix,
    start_value: Matrix,
    key_centre: Matrix,
    scale: float,
    cap: float,
    window: int,
    out: Panels,
    scratch: Channels,
) -> None:
    """Attends with each head. `scale` and `cap` are in bits, and `window` is the most keys that one sees.

    The three matrices are [key heads, head size]. `key_centre` is taken out of every key, which leaves less
    to round and the same softmax. It has been taken out of `start_key` already.
    """
    key_heads, size = start_key.shape
    heads = query.shape[1] // size
    head, rotated, attended, query_words = _lay_out(scratch, ceil_div(size, ROWS) * ROWS, len(query))
    spans = ceil_div(len(query), _TASK_PANELS)
    stored_head = -1
    for task in tasks(queue, heads * spans):
        query_head, span = divmod(task, spans)
        key_head = query_head * key_heads // heads
        if key_head != stored_head:
            stored_head = key_head
            for panel in range(len(query)):
                prefetch(key[panel + 1, key_head * size :], size)
                prefetch(value[panel + 1, key_head * size :], size)
                _rotate(key[panel, key_head * size : (key_head + 1) * size], cos[panel], sin[panel], rotated)
                for channel in range(size):
                    rotated[channel] = rotated[channel] - key_centre[key_head, channel]
                _store_panel(head, panel, rotated, value[panel, key_head * size : (key_head + 1) * size])

        for panel in range(span * _TASK_PANELS, min((span + 1) * _TASK_PANELS, len(query))):
            own_query = query[panel, query_head * size : (query_head + 1) * size]
            _rotate(own_query, cos[panel], sin[panel], rotated)
            query_step = _quantize_by_length(rotated, _as_ints(query_words, (len(query_words), 1)), 0) * scale
            start_score = full(0.0)
            for channel in range(size):
                start_score = start_score + rotated[channel] * start_key[key_head, channel]
                attended[channel] = full(start_value[key_head, channel])
            start_score = soft_cap(start_score * scale, cap) if cap else start_score * scale
            start_score = where(positions[panel, 0] < window, start_score, NEGLIGIBLE)
            prefetch(query[panel + 1, query_head * size :], size)
            prefetch(out[panel, query_head * size :], size)
            lane_positions = _as_int32(positions[panel], (LANES,))
            first = panel * LANES
            total = _attend_panel(
                head, query_words, query_step, cap, lane_positions, first, window, start_score, attended
            )
            share = 1.0 / total
            results = out[panel, query_head * size :]
            for channel in range(size):
                results[channel] = attended[channel] * share
