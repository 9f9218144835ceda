"""Causal attention over windows that lie end to end, with both products in int16.

    out[token] = softmax(scale * query[token] · keys) values

query, key, value and out are [panels, heads * head size], and a task is one head for a few panels.
The plain reference is `AttentionCase.plain` in tests/kernels/test_operators.py.

A token sees its window's first key and value, which are exact, and those of its own window up to itself.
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

from ..layout import ATTENTION_ARRAYS, ATTENTION_SPARE_PANELS, ATTENTION_STEP_ROWS, LANES, ROWS
from ..vector.arrays import Array, Channels, IntPanels, Matrix, Panels, Scalars, local_array, prefetch, view
from ..vector.functions import (
    NEGLIGIBLE,
    ROUNDING,
    exp2,
    larger_magnitude,
    pack_int16,
    soft_cap,
    split_exponent,
)
from ..vector.jit import ceil_div, compiled, inline
from ..vector.lanes import (
    FLOATS,
    INTS,
    SHORTS,
    Floats,
    bits,
    fma,
    full,
    lane_numbers,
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
_LARGEST_VALUE = 2**10 - 1
_INT16_MAX = 32767.0
_BLOCK_PAIRS = _KEY_BLOCK // 2
_TASK_PANELS = 8  # A task is this many panels of one head, so that a long batch has work for every worker.


class KeyValues(NamedTuple):
    """The keys and values of one head. Their last axis runs over all the batch's tokens."""

    keys: Array  # [head size / 2, tokens] of words, each a pair of channels
    values: Array  # [head size, tokens] of int16
    key_steps: Scalars
    value_exponents: Scalars
    value_factors: Scalars  # 2^-exponent


class Queries(NamedTuple):
    """One head's queries for one panel, and the rules for their scores."""

    words: Array  # [head size / 2, 1] of vectors, with a pair of channels in each word
    step: Floats
    cap: float
    first_token: int  # This is the index in the batch of the token in lane 0.
    sliding_window: int


@compiled
def _apply_rotary(x: Channels, cos: Channels, sin: Channels, out: Channels) -> None:
    """Rotates channels i and i + len(cos) by the angle i, and copies the others."""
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
    factor = _INT16_MAX / length
    for pair in range(len(words)):
        words[pair, column] = pack_int16(x[2 * pair] * factor, x[2 * pair + 1] * factor)
    return length * (1 / _INT16_MAX)


@compiled
def _store_panel(kv: KeyValues, panel: int, key: Channels, value: Channels) -> None:
    """Quantizes one panel's keys and values into their place in `kv`."""
    panels = len(kv.key_steps) // LANES
    key_step = _quantize_by_length(key, view(kv.keys, INTS, (len(kv.keys), panels)), panel)

    largest = full(1e-20)
    for channel in range(len(value)):
        largest = larger_magnitude(value[channel], largest)
    # The exponent is kept finite even for NaN, which would spread through a probability of zero.
    bound = minimum(largest * (2 / _LARGEST_VALUE), 1e20)
    exponent, factor = split_exponent(bound)
    values = view(kv.values, SHORTS, (len(kv.values), panels))
    for channel in range(len(value)):
        values[channel, panel] = to_shorts(bits(fma(value[channel], factor, ROUNDING)))
    # A value that is NaN or too large spoils its key's step instead, which only its readers see.
    view(kv.key_steps, FLOATS, (panels,))[panel] = key_step + (largest * 1e17) * 0.0
    view(kv.value_exponents, FLOATS, (panels,))[panel] = to_floats(exponent)
    view(kv.value_factors, FLOATS, (panels,))[panel] = factor


@compiled
def _score_keys(kv: KeyValues, queries: Queries, first_key: int, scores: Channels) -> Floats:
    """Fills `scores`, in base 2, for the keys from `first_key` on. Returns the highest."""
    words, query_step, cap, first_token, sliding_window = queries
    tokens = lane_numbers() + first_token
    highest = full(NEGLIGIBLE)
    for tile in range(len(scores) // ROWS):
        key = first_key + tile * ROWS
        sums = multiply_int16(kv.keys[0, key:], kv.keys.strides[0], 4, words)
        steps = kv.key_steps[key:]
        exponents = kv.value_exponents[key:]
        results = scores[tile * ROWS :]
        is_unmasked = first_token + LANES - sliding_window <= key and key + ROWS <= first_token + 1
        if is_unmasked and not cap:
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
                score = where((distance > -1) & (distance < sliding_window), score, NEGLIGIBLE)
                results[row] = score
                highest = maximum(score, highest)
    return highest


@compiled
def _exp_scores(scores: Channels, reference: Floats, value_factors: Scalars, probabilities: Array) -> Floats:
    """Writes 2^(score - reference) for pairs of keys in int16, and returns the softmax's sum of them."""
    total = full(0.0)
    for pair in range(len(probabilities)):
        first = exp2(scores[2 * pair] - reference)
        second = exp2(scores[2 * pair + 1] - reference)
        probabilities[pair] = pack_int16(first, second)
        total = total + fma(first, value_factors[2 * pair], second * value_factors[2 * pair + 1])
    return total


@compiled
def _add_values(
    kv: KeyValues, first_key: int, probabilities: Array, weight: Floats, decay: Floats, out: Channels
) -> None:
    """Computes out = out * decay + (probabilities · values) * weight."""
    for tile in range(len(out) // ROWS):
        sums = multiply_int16(kv.values[tile * ROWS, first_key:], 4, kv.values.strides[0], probabilities)
        results = out[tile * ROWS :]
        for row in range(ROWS):
            results[row] = fma(to_floats(sums[row]), weight, results[row] * decay)


@compiled
def _attend_panel(
    kv: KeyValues, queries: Queries, positions: Array, start_score: Floats, out: Channels
) -> Floats:
    """Adds the weighted values to `out`, which holds the start token's. Returns the sum of the weights."""
    scores = local_array(FLOATS, _KEY_BLOCK)
    probabilities = local_array(INTS, _BLOCK_PAIRS)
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
        end = queries.first_token + end_lane
        start = max(queries.first_token + first_lane + 1 - positions[first_lane], 0)
        oldest = max(queries.first_token + first_lane + 1 - queries.sliding_window, start)
        first_key = oldest - (oldest - start) % ROWS
        while first_key < end:
            block_end = first_key - (first_key - start) % _KEY_BLOCK + _KEY_BLOCK
            keys = ceil_div(min(block_end, end) - first_key, ROWS) * ROWS
            highest = _score_keys(kv, queries, first_key, scores[:keys])
            block_reference = highest - _PROBABILITY_BITS
            pairs = probabilities[: keys // 2]
            block_total = _exp_scores(scores, block_reference, kv.value_factors[first_key:], pairs)
            # This is the online softmax: the earlier sums and the new ones are brought to one reference.
            block_reference = where(in_window, block_reference, 2 * NEGLIGIBLE)
            new_reference = maximum(block_reference, reference)
            decay = exp2(reference - new_reference)
            weight = exp2(block_reference - new_reference)
            total = fma(where(in_window, block_total, 0.0), weight, total * decay)
            _add_values(kv, first_key, pairs, weight, decay, out)
            reference = new_reference
            first_key = block_end
    return total


@inline
def _split_scratch(scratch: Channels, size: int, panels: int) -> tuple[KeyValues, Channels, Channels, Array]:
    """Divides a worker's memory among a head's keys and values, two arrays of channels, and a query."""
    # One spare panel is read by the last keys' tile. An odd count spreads the rows over the cache's sets.
    panels = (panels + ATTENTION_SPARE_PANELS - 1) | 1
    tokens = panels * LANES
    rows = view(scratch[ATTENTION_ARRAYS * size :], FLOATS, (size + ATTENTION_STEP_ROWS, panels))
    kv = KeyValues(
        view(rows, types.int32, (size // 2, tokens)),
        view(rows[size // 2], types.int16, (size, tokens)),
        view(rows[size], types.float32, (tokens,)),
        view(rows[size + 1], types.float32, (tokens,)),
        view(rows[size + 2], types.float32, (tokens,)),
    )
    for panel in range(panels):
        rows[size + 2, panel] = full(0.0)
    for channel in range(2 * size):
        scratch[channel] = full(0.0)
    return kv, scratch[:size], scratch[size : 2 * size], view(scratch[2 * size :], INTS, (size // 2, 1))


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
    sliding_window: int,
    out: Panels,
    scratch: Channels,
) -> None:
    """Computes every head. `scale` and `cap` are in base 2. No token sees over `sliding_window` keys.

    `key_centre` [key heads, head size] is taken out of every key, which leaves less to round and the same
    softmax. It has been taken out of `start_key` already. That and `start_value` have the key heads of each
    first token in turn. If there are several, the second channel of `positions` tells which is a lane's.
    """
    key_heads, size = key_centre.shape
    heads = query.shape[1] // size
    kv, rotated, attended, query_words = _split_scratch(scratch, ceil_div(size, ROWS) * ROWS, len(query))
    head_tasks = ceil_div(len(query), _TASK_PANELS)
    stored_head = -1
    for task in tasks(queue, heads * head_tasks):
        query_head, head_task = divmod(task, head_tasks)
        key_head = query_head * key_heads // heads
        if key_head != stored_head:
            stored_head = key_head
            first = key_head * size
            for panel in range(len(query)):
                prefetch(key[panel + 1, first:], size)
                prefetch(value[panel + 1, first:], size)
                _apply_rotary(key[panel, first : (key_head + 1) * size], cos[panel], sin[panel], rotated)
                for channel in range(size):
                    rotated[channel] = rotated[channel] - key_centre[key_head, channel]
                _store_panel(kv, panel, rotated, value[panel, first : (key_head + 1) * size])

        first = query_head * size
        for panel in range(head_task * _TASK_PANELS, min((head_task + 1) * _TASK_PANELS, len(query))):
            _apply_rotary(query[panel, first : (query_head + 1) * size], cos[panel], sin[panel], rotated)
            query_step = _quantize_by_length(rotated, query_words, 0) * scale
            start_score = full(0.0)
            for start in range(len(start_key) // key_heads):
                row = start * key_heads + key_head
                is_earlier = positions[panel, positions.shape[1] - 1] < start  # It never holds for start 0.
                score = full(0.0)
                for channel in range(size):
                    score = score + rotated[channel] * start_key[row, channel]
                    attended[channel] = where(is_earlier, attended[channel], full(start_value[row, channel]))
                start_score = where(is_earlier, start_score, score)
            start_score = soft_cap(start_score * scale, cap) if cap else start_score * scale
            start_score = where(positions[panel, 0] < sliding_window, start_score, NEGLIGIBLE)
            prefetch(query[panel + 1, first:], size)
            prefetch(out[panel, first:], size)
            lane_positions = view(positions[panel], types.int32, (LANES,))
            queries = Queries(query_words, query_step, cap, panel * LANES, sliding_window)
            inverse_total = 1.0 / _attend_panel(kv, queries, lane_positions, start_score, attended)
            results = out[panel, first:]
            for channel in range(size):
                results[channel] = attended[channel] * inverse_total
