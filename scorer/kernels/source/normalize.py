"""Layer norm and RMS norm.

    out = (x - mean) / sqrt(variance + epsilon) * gain + bias

A lane is a token, so the sums run down the channels.
"""

from ..layout import Norm
from ..vector.arrays import Channels, Panels, Vector
from ..vector.jit import compiled, full
from ..vector.lanes import fma, sqrt
from ..vector.tasks import Queue, tasks


@compiled
def normalize_panel(
    x: Channels, norm: int, epsilon: float, gain: Vector, bias: Vector, out: Channels
) -> None:
    """Normalizes as many channels as there are gains."""
    channels = len(gain)
    mean = full(0.0)
    factor = full(1.0)
    if norm == Norm.LAYER:
        for channel in range(channels):
            mean = mean + x[channel]
        mean = mean / channels
    if norm != Norm.NONE:
        squares = full(0.0)
        for channel in range(channels):
            centred = x[channel] - mean
            squares = squares + centred * centred  # An addition's wait is half that of an fma.
        factor = 1.0 / sqrt(squares / channels + epsilon)
    for channel in range(channels):
        out[channel] = fma((x[channel] - mean) * factor, gain[channel], bias[channel])


def normalize(
    queue: Queue, x: Panels, norm: int, epsilon: float, gain: Vector, bias: Vector, out: Panels
) -> None:
    """Normalizes each group of as many channels as there are gains, such as a head's."""
    for panel in tasks(queue, len(x)):
        for group in range(x.shape[1] // len(gain)):
            first = group * len(gain)
            normalize_panel(x[panel, first:], norm, epsilon, gain, bias, out[panel, first:])
