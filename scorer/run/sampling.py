"""--sample: a choice of rows that depends on the seed, the file's name and the row's number alone."""

import hashlib
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ..corpus import Indices
from ..errors import UsageError


@dataclass(frozen=True)
class Sample:
    fraction: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.fraction is not None and not 0 < self.fraction <= 1:
            raise UsageError(
                f"--sample is {self.fraction}; give a fraction above 0 and up to 1, such as 0.01."
            )
        if not isinstance(self.seed, Integral):
            raise UsageError(f"--seed is {self.seed!r}; give a whole number.")

    @property
    def settings(self) -> dict[str, float | None]:
        if self.fraction in (None, 1):
            return {"sample": None, "seed": None}
        return {"sample": float(self.fraction or 0), "seed": int(self.seed)}

    def among(self, file: str, rows: Indices) -> Indices:
        """The rows are the steps of a SplitMix64 generator, which the seed and the file start."""
        if self.fraction is None:
            return rows
        start = int.from_bytes(hashlib.blake2b(f"{self.seed}/{file}".encode(), digest_size=8).digest())
        x = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
        return rows[(x >> np.uint64(11)) < self.fraction * 2.0**53]
