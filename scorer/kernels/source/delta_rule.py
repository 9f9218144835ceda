"""Linear attention by the gated delta rule, with its causal convolutions, over windows that lie end to end.

    query, key, value = silu(convolution of each);  query and key are scaled to a length of 1
    state = decay * state;  state += key ⊗ beta (value - key · state);  out = query · state / √(key size)

query, key, value and out are [panels, heads * head size], and a task is one value head for the whole batch.
The plain reference is `DeltaRuleCase.plain` in tests/kernels/test_operators.py.

Each token needs the state that the one before it left. So within this kernel, unlike any other, a lane is a
channel: a token's head is a row of vectors, padded with zeros. All arithmetic is in float32, and token by
token. So nothing overflows however strong the decay, and no bit depends on where a window lies in the batch.

`positions` counts each window's tokens from 1, and is 0 in lanes that only fill a panel. A window begins with
what the start token left, which is exact.
"""

from typing import NamedTuple

from numba import types

from ..layout import LANES, LOG2_E
from ..vector.arrays import Array, Channels, IntPanels, Panels, Scalars, local_array, prefetch, view
from ..vector.functions import exp2, log2, sigmoid
from ..vector.jit import ceil_div, compiled, inline
from ..vector.lanes import FLOATS, Floats, absolute, fma, full, maximum, sqrt
from ..vector.tasks import Queue, tasks


class Gates(NamedTuple):
    """The logits of each value head's decay and beta, and the constants of the decay."""

    decay: Panels
    beta: Panels
    decay_bias: Scalars
    decay_rate: Scalars


@compiled
def _convolve(
    x: Channels, positions: Array, starts: Array, constants: Panels, history: Panels, rows: Panels
) -> None:
    """Writes a row for each token of one head's panel `x`. `history` keeps the last inputs between calls.

    `constants` has a row for each tap of the filters, from the oldest on, and then each first token's input.
    """
    taps, width = history.shape
    inputs = view(x, types.float32, (len(x), LANES))
    for lane in range(LANES):
        if positions[lane] <= 1:
            for tap in range(taps):
                for column in range(width):
                    history[tap, column] = constants[taps + starts[lane], column] if tap == 0 else full(0.0)
        newest = max(positions[lane], 1) % taps  # The input of position p is in the row p % taps.
        channels = view(history[newest], types.float32, (len(x),))
        for channel in range(len(x)):
            channels[channel] = inputs[channel, lane]
        for column in range(width):
            total = full(0.0)
            source = newest
            for tap in range(taps):
                source = source + 1 if source + 1 < taps else 0
                total = fma(history[source, column], constants[tap, column], total)
            rows[lane, column] = total * sigmoid(total)


@compiled
def _dot(x: Channels, y: Channels) -> float:
    """Returns the dot product of two rows."""
    sums = local_array(FLOATS, 1)
    sums[0] = full(0.0)
    for column in range(len(x)):
        sums[0] = fma(x[column], y[column], sums[0])
    lanes = view(sums, types.float32, (LANES,))
    total: float = lanes[0]
    for lane in range(1, LANES):
        total += lanes[lane]
    return total


@compiled
def _scale_rows(rows: Panels, length: Floats, epsilon: float) -> None:
    """Scales each row to that length."""
    for lane in range(LANES):
        factor = length / sqrt(full(_dot(rows[lane], rows[lane])) + epsilon)
        for column in range(rows.shape[1]):
            rows[lane, column] = rows[lane, column] * factor


@inline
def _decay(gates: Gates, panel: int, head: int) -> Floats:
    """Returns exp(-rate * softplus(logit + bias)), by way of base 2."""
    x = (gates.decay[panel, head] + gates.decay_bias[head]) * LOG2_E
    softplus = maximum(0.0, x) + log2(exp2(0.0 - absolute(x)) + 1.0)
    return exp2(softplus * -gates.decay_rate[head])


def delta_rule(
    queue: Queue,
    query: Panels,
    key: Panels,
    value: Panels,
    gates: Gates,
    positions: IntPanels,
    query_constants: Panels,
    key_constants: Panels,
    value_constants: Panels,
    start_state: Panels,
    epsilon: float,
    out: Panels,
    scratch: Channels,
) -> None:
    """Computes every head. The constants are [heads, (taps + starts) * vectors in a row], for `_convolve`.

    `start_state` is [starts * value heads, vectors in a value's row * key size]. The state's part for one of
    those vectors stays in the first-level cache for a whole panel. If there are several starts, the second
    channel of `positions` tells which is a lane's.
    """
    key_heads = len(key_constants)
    value_heads = len(value_constants)
    key_size = key.shape[1] // key_heads
    value_size = value.shape[1] // value_heads
    key_width = ceil_div(key_size, LANES)
    value_width = ceil_div(value_size, LANES)
    starts = len(start_state) // value_heads
    taps = key_constants.shape[1] // key_width - starts

    # Each of these has a row for each token of a panel, and then the rows of its convolution's history.
    rows = LANES + taps
    queries = view(scratch, FLOATS, (rows, key_width))
    keys = view(scratch[rows * key_width :], FLOATS, (rows, key_width))
    values = view(scratch[2 * rows * key_width :], FLOATS, (rows, value_width))
    states = view(scratch[rows * (2 * key_width + value_width) :], FLOATS, (value_width, key_size))
    query_channels = view(queries, types.float32, (LANES, key_width * LANES))
    key_channels = view(keys, types.float32, (LANES, key_width * LANES))
    value_channels = view(values, types.float32, (LANES, value_width * LANES))
    vectors = local_array(FLOATS, 4)
    decays = view(vectors[0:], types.float32, (LANES,))
    betas = view(vectors[1:], types.float32, (LANES,))
    overlaps = view(vectors[2:], types.float32, (LANES,))  # These are each token's query · key.
    lane_starts = view(vectors[3:], types.int32, (LANES,))

    for head in tasks(queue, value_heads):
        key_head = head * key_heads // value_heads
        parts = (
            (query, query_constants, queries, key_head, key_size),
            (key, key_constants, keys, key_head, key_size),
            (value, value_constants, values, head, value_size),
        )
        for panel in range(len(query)):
            lane_positions = view(positions[panel], types.int32, (LANES,))
            last_channel = view(positions[panel, positions.shape[1] - 1 :], types.int32, (LANES,))
            for lane in range(LANES):
                lane_starts[lane] = max(min(last_channel[lane], starts - 1), 0)
            for x, constants, convolved, index, size in parts:
                channels = x[panel, index * size : (index + 1) * size]
                prefetch(channels, size)
                filters = view(constants[index], FLOATS, (taps + starts, convolved.shape[1]))
                _convolve(channels, lane_positions, lane_starts, filters, convolved[LANES:], convolved)
            _scale_rows(queries, 1.0 / sqrt(full(float(key_size))), epsilon)
            _scale_rows(keys, full(1.0), epsilon)
            vectors[0] = _decay(gates, panel, head)
            vectors[1] = sigmoid(gates.beta[panel, head])
            for lane in range(LANES):
                overlaps[lane] = _dot(queries[lane], keys[lane])

            for column in range(value_width):
                state = states[column]
                for lane in range(LANES):
                    initial = start_state[lane_starts[lane] * value_heads + head, column * key_size :]
                    before = initial if lane_positions[lane] <= 1 else state
                    recalled = full(0.0)
                    result = full(0.0)
                    for channel in range(key_size):
                        recalled = fma(before[channel], key_channels[lane, channel], recalled)
                        result = fma(before[channel], query_channels[lane, channel], result)
                    decay = full(decays[lane])
                    update = (values[lane, column] - recalled * decay) * betas[lane]
                    for channel in range(key_size):
                        state[channel] = fma(update, key_channels[lane, channel], before[channel] * decay)
                    values[lane, column] = fma(update, overlaps[lane], result * decay)

            results = view(out[panel, head * value_size :], types.float32, (value_size, LANES))
            for channel in range(value_size):
                for lane in range(LANES):
                    results[channel, lane] = value_channels[lane, channel]
