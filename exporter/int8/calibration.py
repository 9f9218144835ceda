"""The text that calibrates int8, and the statistics of what each linear layer is fed on it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..decoder import Architecture, Array
from ..errors import ModelError
from ..graph.eager import Activations
from ..probe import built_in_passages
from ..tokenizer.codec import Tokenizer

_LONGEST_WINDOW = 1024


@dataclass(frozen=True)
class Statistics:
    """The mean and covariance of a linear layer's input x."""

    mean: Array
    covariance: Array

    @classmethod
    def of(cls, x: Array) -> "Statistics":
        """Measures `x` [tokens, channels]."""
        if not np.isfinite(x).all():
            raise ModelError("The model gives NaN or infinity on ordinary text, so it cannot be quantized.")
        mean = x.mean(axis=0, dtype=np.float64)
        centred = x - mean.astype(np.float32)
        return cls(mean, (centred.T @ centred).astype(np.float64) / len(x))

    @property
    def power(self) -> Array:
        """Each channel's mean square."""
        return np.asarray(np.diag(self.covariance) + self.mean**2)

    def __sub__(self, centre: Array) -> "Statistics":
        return Statistics(self.mean - centre, self.covariance)

    def __truediv__(self, divisors: Array) -> "Statistics":
        return Statistics(self.mean / divisors, self.covariance / np.outer(divisors, divisors))

    def mixed(self, mix: Array) -> "Statistics":
        """Returns the statistics of `mix_channels(x, mix)`."""
        covariance = mix_channels(mix_channels(self.covariance, mix).T, mix)
        return Statistics(mix_channels(self.mean, mix), covariance)


class LayerStatistics(NamedTuple):
    """The statistics of the inputs of a layer's four sets of linears, and its mean key in attention."""

    attention: Statistics
    attention_out: Statistics
    mlp: Statistics
    down: Statistics
    mean_key: Array

    @classmethod
    def of(cls, activations: Activations) -> "LayerStatistics":
        """Measures a layer's activations over all windows."""
        attention, out, mlp, down = (Statistics.of(np.concatenate(x)) for x in activations.linear_inputs)
        mean_key = np.concatenate(activations.keys, axis=1)[0].mean(axis=0, dtype=np.float64)
        return cls(attention, out, mlp, down, mean_key)


def mix_channels(x: Array, mix: Array) -> Array:
    """Multiplies each group of len(mix) neighbouring channels, along the last axis, by `mix`."""
    return np.asarray(x.reshape(-1, len(mix)) @ mix).reshape(x.shape)


def calibration_windows(tokenizer: Tokenizer, arch: Architecture) -> list[Array]:
    """Returns each passage alone, like a short document, and then all joined, to reach the late positions."""
    length = min(arch.context, _LONGEST_WINDOW) - 1
    passages = built_in_passages()
    windows = [tokenizer.encode(passage)[:length] for passage in passages]
    joined = tokenizer.encode("\n\n".join(passages[::2] + passages[1::2]))
    windows += [joined[:end][-length:] for end in range(length, len(joined) + length, length)]
    embeddable = (ids[ids < arch.vocabulary] for ids in windows)
    return [ids for ids in embeddable if len(ids)]
