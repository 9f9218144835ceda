"""What runs on a Ray node: an actor that holds the model. It reads no input and writes no score."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...engine import Scorer, Shipment
from ...errors import ClusterError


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
