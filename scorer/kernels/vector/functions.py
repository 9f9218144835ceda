"""Exponentials, activations and rounding, of vectors. Each function of floats gives NaN for NaN."""

from ..layout import LOG2_E, Activation
from .jit import inline
from .lanes import Floats, Ints, absolute, bits, fma, from_bits, full, maximum, minimum, to_floats, where

# Adding this to a float of under 2^22 leaves the nearest integer in the low bits of the sum.
ROUNDING = 1.5 * 2**23
NEGLIGIBLE = -1e30  # This stands for minus infinity, but can be subtracted from itself.


@inline
def exp2(x: Floats) -> Floats:
    """Returns 2^x within 3e-6, for x up to 127. It is exactly 1 at 0, and exactly 0 from -127 down."""
    x = maximum(-127.0, x)
    rounded = x + (ROUNDING + 127)  # Its low bits are the biased exponent of the nearest power of two.
    fraction = x - (rounded - (ROUNDING + 127))
    series = fma(fraction, 0.009582853, 0.055906425)
    series = fma(series, fraction, 0.24024099)
    series = fma(series, fraction, 0.69312419)
    return fma(series, fraction, 1.0) * from_bits(bits(rounded) << 23)


@inline
def split_exponent(x: Floats) -> tuple[Ints, Floats]:
    """Returns the binary exponent e of a positive number, and 2^-e."""
    exponent = (bits(x) >> 23) - 127
    return exponent, from_bits((127 - exponent) << 23)


@inline
def log2(x: Floats) -> Floats:
    """Returns the base-2 logarithm of a positive number, by the series of artanh."""
    exponent, factor = split_exponent(x * 2**0.5)
    mantissa = x * factor  # It lies between the square roots of 1/2 and 2.
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = fma(fma(fma(square, 1 / 7, 1 / 5), square, 1 / 3), square, 1.0)
    return fma(series * ratio, 2 * LOG2_E, to_floats(exponent))


@inline
def soft_cap(x: Floats, cap: float) -> Floats:
    """Returns cap * tanh(x / cap). The rational form is exact to a few roundings, also for small x."""
    t = minimum(9.0, maximum(-9.0, x * (1 / cap)))
    square = t * t
    # This is Lambert's continued fraction for tanh(t / 2), multiplied out, and then the double-angle rule.
    numerator = fma(fma(fma(square, 1 / 3603600, 1 / 4680), square, 1 / 30), square, 1.0) * t
    denominator = fma(fma(fma(square, 1 / 259459200, 1 / 102960), square, 1 / 312), square, 7 / 30)
    denominator = fma(denominator, square, 2.0)
    return numerator * denominator * (2 * cap) / fma(numerator, numerator, denominator * denominator)


@inline
def _gelu(x: Floats) -> Floats:
    """Returns x Φ(x), with the normal distribution's tail by Abramowitz and Stegun's formula 26.2.17."""
    t = 1.0 / fma(absolute(x), 0.2316419, 1.0)
    series = fma(t, 1.330274429, -1.821255978)
    series = fma(series, t, 1.781477937)
    series = fma(series, t, -0.356563782)
    series = fma(series, t, 0.319381530)
    tail = series * t * exp2(fma(x * x, -LOG2_E / 2, -1.3257480647))  # The constant is log2 of 1/√(2π).
    return x * where(x < 0.0, tail, 1.0 - tail)


@inline
def sigmoid(x: Floats) -> Floats:
    """Returns 1 / (1 + exp(-x))."""
    return 1.0 / (exp2(minimum(60.0, x * -LOG2_E)) + 1.0)


@inline
def activate(activation: int, x: Floats) -> Floats:
    """Applies the function that `activation`, a member of Activation, stands for."""
    if activation == Activation.GELU:
        return _gelu(x)
    if activation == Activation.RELU:
        return maximum(0.0, x)
    if activation == Activation.SIGMOID:
        return sigmoid(x)
    # The other two are x / (1 + exp(-y)), where y is x itself or √(8/π) (x + 0.044715 x³).
    slope = full(-LOG2_E)
    if activation == Activation.GELU_TANH:
        slope = fma(x * x, -0.0713548163 * LOG2_E, -1.5957691216 * LOG2_E)
    return x / (exp2(minimum(60.0, x * slope)) + 1.0)


@inline
def larger_magnitude(x: Floats, magnitude: Floats) -> Floats:
    """Returns max(|x|, magnitude). Compared as integers, NaN is above every number, and so is kept."""
    return from_bits(maximum(bits(absolute(x)), bits(magnitude)))


@inline
def pack_int16(first: Floats, second: Floats) -> Ints:
    """Rounds two floats to int16, and puts them in one word."""
    return (bits(first + ROUNDING) & 0xFFFF) | (bits(second + ROUNDING) << 16)
