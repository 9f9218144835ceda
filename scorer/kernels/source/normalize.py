"""Layer norm and RMS norm.

    out = (x - mean) / sqrt(variance + epsilon) * gain + bias

x and out are [panels, channels], and a task is one panel. The plain reference is `normalized` in
tests/kernels/test_operators.py.
"""

from typing import NamedTuple

from ..layout import Norm
from ..vector.arrays import Channels, Panels, Scalars
from ..vector.jit import compiled
from ..vector.lanes import fma, full, sqrt
from ..vector.tasks import Queue, tasks


class NormLayer(NamedTuple):
    """The kind of a norm, which is a member of Norm, and its parameters."""

    kind: int
    epsilon: float
    gain: Scalars
    bias: Scalars


@compiled
def normalize_panel(x: Channels, norm: NormLayer, out: Channels) -> None:
    """Normalizes as many channels as there are gains."""
    channels = len(norm.gain)
    mean = full(0.0)
    factor = full(1.0)
    if norm.kind == Norm.LAYER:
        for channel in range(channels):
            mean = mean + x[channel]
        mean = mean / channels
    if norm.kind != Norm.NONE:
        squares = full(0.0)
        for channel in range(channels):
            centred = x[channel] - mean
            squares = squares + centred * centred  # An addition has half the latency of an fma.
        factor = 1.0 / sqrt(squares / channels + norm.epsilon)
    for channel in range(channels):
        out[channel] = fma((x[channel] - mean) * factor, norm.gain[channel], norm.bias[channel])


def normalize(queue: Queue, x: Panels, norm: NormLayer, out: Panels) -> None:
    """Normalizes each group of as many channels as there are gains, such as a head's."""
    for panel in tasks(queue, len(x)):
        for group in range(x.shape[1] // len(norm.gain)):
            first = group * len(norm.gain)
            normalize_panel(x[panel, first:], norm, out[panel, first:])
