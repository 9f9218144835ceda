"""Turns activations into the int8 codes that a linear layer takes.

    y = hadamard(norm(x));  step = max |y| / 127;  code = round(y / step) + zero point

x is [panels, channels], and a task is one panel. Each token has its own step. `codes` is [panels, words],
where a word holds four neighbouring channels of one token. The plain references are `hadamard` and
`assert_quantizes` in tests/kernels/test_operators.py.
"""

from ..layout import ROWS
from ..vector.arrays import Array, Channels, IntPanels, Panels, Tiles
from ..vector.functions import ROUNDING, larger_magnitude
from ..vector.jit import TARGET, ceil_div, compiled, inline
from ..vector.lanes import Floats, Ints, bits, fma, full, sqrt
from ..vector.product import multiply_float32
from ..vector.tasks import Queue, tasks
from .normalize import NormLayer, normalize_panel

_ZERO_POINT = TARGET.zero_point
_SMALLEST_RANGE = 1e-20  # This keeps a token of zeros from dividing by zero.
_GROUP_CHANNELS = 64  # This many are measured while they are still in the cache from being transformed.


@inline
def _butterflies_of_8(x: Channels, first: int, stride: int) -> None:
    """Makes three rounds of the transform at once, on eight channels that are `stride` apart."""
    a, b, c, d = x[first], x[first + stride], x[first + 2 * stride], x[first + 3 * stride]
    e, f, g, h = x[first + 4 * stride], x[first + 5 * stride], x[first + 6 * stride], x[first + 7 * stride]
    a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
    a, b, c, d, e, f, g, h = a + c, b + d, a - c, b - d, e + g, f + h, e - g, f - h
    x[first], x[first + 4 * stride] = a + e, a - e
    x[first + stride], x[first + 5 * stride] = b + f, b - f
    x[first + 2 * stride], x[first + 6 * stride] = c + g, c - g
    x[first + 3 * stride], x[first + 7 * stride] = d + h, d - h


@inline
def _hadamard(x: Channels, size: int) -> None:
    """Multiplies the first `size` channels, a power of two, by a Hadamard matrix of ±1."""
    stride = 1
    while stride < size:
        radix = 8 if 8 * stride <= size else 2
        start = 0
        while start < size:
            for first in range(start, start + stride):
                if radix == 8:
                    _butterflies_of_8(x, first, stride)
                else:
                    x[first], x[first + stride] = x[first] + x[first + stride], x[first] - x[first + stride]
            start += radix * stride
        stride *= radix


@inline
def _code(x: Floats, factor: Floats) -> Ints:
    return bits(fma(x, factor, ROUNDING + _ZERO_POINT)) & 0xFF


@compiled
def quantize_panel(x: Channels, hadamard_size: int, codes: Array) -> Floats:
    """Applies the Hadamard transform to `x` in place, writes the codes, and returns the step."""
    group_size = max(hadamard_size, _GROUP_CHANNELS)
    largest = full(_SMALLEST_RANGE)
    for group in range(ceil_div(len(x), group_size)):
        channels = x[group * group_size : (group + 1) * group_size]
        if hadamard_size > 1:
            for part in range(len(channels) // hadamard_size):
                _hadamard(channels[part * hadamard_size :], hadamard_size)
        for channel in range(len(channels)):
            largest = larger_magnitude(channels[channel], largest)
    factor = 127.0 / largest
    whole_words = len(x) // 4
    for word in range(whole_words):
        low = _code(x[4 * word], factor) | _code(x[4 * word + 1], factor) << 8
        codes[word] = low | _code(x[4 * word + 2], factor) << 16 | _code(x[4 * word + 3], factor) << 24
    if len(x) % 4:
        last = full(0)  # Its unused bytes meet weights of zero.
        for byte in range(len(x) % 4):
            last = last | _code(x[4 * whole_words + byte], factor) << 8 * byte
        codes[whole_words] = last
    # The second term turns an infinite step into NaN, which no later function can hide.
    return largest / (127.0 * sqrt(full(float(hadamard_size)))) + largest * 0.0


def quantize(
    queue: Queue,
    x: Panels,
    norm: NormLayer,
    hadamard_size: int,
    codes: IntPanels,
    steps: Panels,
    scratch: Channels,
) -> None:
    """Normalizes, transforms and quantizes each panel while it is in the cache."""
    for panel in tasks(queue, len(x)):
        normalize_panel(x[panel], norm, scratch)
        steps[panel, 0] = quantize_panel(scratch, hadamard_size, codes[panel])


def rotate(queue: Queue, x: Panels, matrix: Tiles, out: Panels) -> None:
    """Multiplies each token by a dense float32 matrix, such as the mix before the head."""
    for panel in tasks(queue, len(x)):
        for tile in range(len(matrix)):
            sums = multiply_float32(matrix[tile], 4 * ROWS, 4, x[panel])
            for row in range(min(ROWS, out.shape[1] - tile * ROWS)):
                out[panel, tile * ROWS + row] = sums[row]
