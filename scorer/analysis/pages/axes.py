"""The axes of the charts."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from ..statistics import to_perplexity


@dataclass(frozen=True)
class Axis:
    """A linear map from the values `low` and `high` to the coordinates `start` and `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Collection[float], start: float, end: float) -> Self:
        """Makes an axis that spans these values with a margin, even if all are equal or zero."""
        low = min(values)
        high = max(values)
        margin = (high - low) * 0.06 or abs(high) * 0.05 or 0.5
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, whole: bool = False) -> list[tuple[float, str]]:
        """Returns the coordinates and the labels of some round values, or with `whole` of some counts."""
        step = max(self._step(), 1) if whole else self._step()
        decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
        values = [value for value in self._multiples(step) if value >= 0 or not whole]
        return [(self(value), f"{value:,.{decimals}f}") for value in values]

    def _step(self) -> float:
        least = (self.high - self.low) / 7
        power = 10.0 ** math.floor(math.log10(least))
        return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)

    def _multiples(self, step: float) -> list[float]:
        return [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class PerplexityAxis(Axis):
    """A logarithmic axis, whose `low` and `high` are cross-entropies, and whose values are perplexities."""

    def __call__(self, value: float) -> float:
        return super().__call__(math.log(value))

    def ticks(self, whole: bool = False) -> list[tuple[float, str]]:
        """Returns round perplexities, or else those at round cross-entropies, with their coordinates."""
        for digits in range(1, 10), (1, 2, 5), (1,):
            round_values = (digit * 10**power for power in range(9) for digit in digits)
            visible = [value for value in round_values if self.low <= math.log(value) <= self.high]
            if 3 <= len(visible) <= 9:
                return [(self(value), f"{value:,}") for value in visible]
        place = super().__call__
        return [(place(value), f"{to_perplexity(value):.4g}") for value in self._multiples(self._step())]
