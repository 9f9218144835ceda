"""Makes a scorer's twin on a machine that has neither the model nor a shared disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..exporter import allowed_cpus, received_bundle
from .scorer import Scorer


@dataclass(frozen=True)
class Shipment:
    key: str  # of the bundle's bytes
    options: dict[str, Any]

    @classmethod
    def of(cls, scorer: Scorer) -> Self:
        return cls(scorer.bundle.key, {"precision": scorer.precision, **scorer.options})

    def unpack(self, fill: Callable[[Path], None] | None, threads: int) -> Scorer | None:
        """None if this machine's cache lacks the bundle, and there is no `fill` to write its files."""
        if (bundle := received_bundle(self.key, fill)) is None:
            return None
        return Scorer(bundle.folder, device="cpu", threads=min(threads, allowed_cpus()), **self.options)
