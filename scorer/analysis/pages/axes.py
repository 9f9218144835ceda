"""From values to places in a chart."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from ..statistics import exp


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # the place of `low`
    end: float

    @classmethod
    def around(cls, values: Collection[float], start: float, end: float) -> Self:
        low, high = min(values), max(values)
        margin = (high - low) * 0.06 or abs(high) * 0.05 or 0.5
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Places and labels at round values."""
        decimals = max(-math.floor(math.log10(self._step()) + 1e-9), 0)
        return [(self(each), f"{each:,.{decimals}f}") for each in self._round_values()]

    def perplexity_ticks(self) -> list[tuple[float, str]]:
        """For an axis of cross-entropy: round perplexities, or else those at its own ticks."""
        for leads in (1, 2, 5), (1,):
            rounds = (lead * 10**power for power in range(9) for lead in leads)
            if 3 <= len(found := [each for each in rounds if self.low <= math.log(each) <= self.high]) <= 9:
                return [(self(math.log(each)), f"{each:,}") for each in found]
        return [(self(each), f"{exp(each):.4g}") for each in self._round_values()]

    def _step(self) -> float:
        rough = (self.high - self.low) / 7
        power = 10.0 ** math.floor(math.log10(rough))
        return next(each * power for each in (1, 2, 5, 10) if each * power >= rough)

    def _round_values(self) -> list[float]:
        step = self._step()
        return [at * step for at in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
