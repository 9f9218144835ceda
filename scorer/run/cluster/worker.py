"""What runs on a Ray node: an actor that holds the model. It reads no input and writes no score.

Makes a scorer's twin on a machine that has neither the model nor a shared disk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ...engine import Scorer
from ...errors import ClusterError
from ...exporter import allowed_cpus, received_bundle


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


class Worker:
    def __init__(self) -> None:
        self._scorer: Scorer

    def load(
        self, driver: str, shipment: Shipment, chunks: list[tuple[str, Any]] | None, threads: int
    ) -> bool:
        """False if the bundle is not in this node's cache, and no references to its `chunks` were given."""
        import ray

        def fill(folder: Path) -> None:
            for name, chunk in chunks or ():
                with (folder / name).open("ab") as file:
                    file.write(ray.get(chunk))

        if (own := version("fastppl")) != driver:
            raise ClusterError(f"A Ray node has fastppl {own}, and the driver {driver}. Install the same.")
        if (scorer := shipment.unpack(fill if chunks else None, threads)) is None:
            return False
        self._scorer = scorer
        self._scorer.load()
        return True

    def score(self, documents: pa.Table) -> pa.Table:
        return pa.concat_tables(self._scorer.stream(documents.to_batches()))
