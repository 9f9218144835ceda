"""The mean and covariance of a linear's input, and how they follow a change of that input.

Runs a fixed text through the fp32 model, a layer at a time, to see what each linear is fed.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..decoder import Array, Decoder, Layer
from ..errors import ModelError
from ..graph.attention import Attention, Past
from ..graph.builder import ScratchBuilder, Value
from ..graph.layers import block
from ..graph.stock import StockBackend, normalize
from ..probe import built_in_passages
from ..runtime import allowed_cpus


@dataclass(frozen=True)
class Statistics:
    mean: Array
    covariance: Array

    @classmethod
    def of(cls, x: Array) -> "Statistics":
        """`x` is [tokens, channels]."""
        if not np.isfinite(x).all():
            raise ModelError("The model gives NaN or infinity on ordinary text, so it cannot be quantized.")
        mean = x.mean(axis=0, dtype=np.float64)
        centred = x - mean.astype(np.float32)
        return cls(mean, (centred.T @ centred).astype(np.float64) / len(x))

    @property
    def power(self) -> Array:
        """Each channel's mean square."""
        return np.asarray(np.diag(self.covariance) + self.mean**2)

    def less(self, centre: Array) -> "Statistics":
        return Statistics(self.mean - centre, self.covariance)

    def over(self, divisors: Array) -> "Statistics":
        return Statistics(self.mean / divisors, self.covariance / np.outer(divisors, divisors))

    def mixed(self, mix: Array) -> "Statistics":
        return Statistics(mixed(self.mean, mix), mixed(mixed(self.covariance, mix).T, mix))


def mixed(x: Array, mix: Array) -> Array:
    """Each group of len(mix) neighbouring channels, along the last axis, times `mix`."""
    return np.asarray(x.reshape(-1, len(mix)) @ mix).reshape(x.shape)


_LONGEST = 1024


class LayerInputs(NamedTuple):
    attention: Statistics
    attention_out: Statistics
    mlp: Statistics
    down: Statistics
    mean_key: Array  # after its rotation


class Calibration:
    """Give `advance` each layer in turn, then call `final`. Only the residual stream is carried along."""

    def __init__(self, decoder: Decoder, encode: Callable[[str], Array]) -> None:
        self._decoder, shape = decoder, decoder.architecture
        windows = _windows(encode, min(shape.context, _LONGEST) - 1)
        # Position 0 is the start token's, which is never quantized.
        self._streams = [decoder.embed(ids[ids < shape.vocabulary], start=1) for ids in windows]
        self._streams = [each for each in self._streams if len(each)]

    def advance(self, layer: Layer, past: Past) -> LayerInputs:
        g, shape = ScratchBuilder(), self._decoder.architecture
        x = g.input("x", np.float32, "tokens", shape.width)
        attention = Attention(g, shape, g.op("Concat", [1], g.op("Shape", x, end=1), axis=0), [1])
        taps: list[Value] = []
        keys_and_values: list[Value] = []
        attend = partial(attention, past=past, tap=keys_and_values.extend)
        after = block(StockBackend(g, shape, attend, taps.append), layer, x)
        run = g.compile(after, keys_and_values[0], *taps)
        with ThreadPoolExecutor(allowed_cpus()) as pool:
            streams, keys, *inputs = zip(*pool.map(lambda stream: run(x=stream), self._streams), strict=True)
        self._streams = list(streams)
        attention_in, attention_out, mlp, down = (Statistics.of(np.concatenate(each)) for each in inputs)
        mean_key = np.concatenate(keys, axis=1)[0].mean(axis=0, dtype=np.float64)
        return LayerInputs(attention_in, attention_out, mlp, down, mean_key)

    def final(self) -> Statistics:
        g, decoder = ScratchBuilder(), self._decoder
        x = normalize(g, decoder.architecture, decoder.final_norm, g.constant(np.concatenate(self._streams)))
        return Statistics.of(g.compile(x)()[0])


def _windows(encode: Callable[[str], Array], length: int) -> Iterator[Array]:
    """Each passage alone, like a short document; then all joined, which reaches the late positions."""
    passages = built_in_passages()
    for passage in passages:
        yield encode(passage)[:length]
    whole = encode("\n\n".join(passages[::2] + passages[1::2]))
    for end in range(length, len(whole) + length, length):
        yield whole[:end][-length:]
