"""The mean and covariance of a linear's input, and how they follow a change of that input."""

from dataclasses import dataclass

import numpy as np

from .decoder import Array
from .errors import ModelError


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
