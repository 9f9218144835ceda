"""What runs on a Ray node: an actor that holds the model. It reads no input and writes no score."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...engine import Scorer
from ...errors import ClusterError
from ...exporter import allowed_cpus, received_bundle


class Worker:
    def __init__(self) -> None:
        self._scorer: Scorer

    def load(
        self, driver: str, key: str, chunks: list[tuple[str, Any]] | None, options: dict[str, Any]
    ) -> bool:
        """False if the bundle is not in this node's cache, and no references to its `chunks` were given."""
        import ray

        def fill(folder: Path) -> None:
            for name, chunk in chunks or ():
                with (folder / name).open("ab") as file:
                    file.write(ray.get(chunk))

        if (own := version("fastppl")) != driver:
            raise ClusterError(f"A Ray node has fastppl {own}, and the driver {driver}. Install the same.")
        if (bundle := received_bundle(key, fill if chunks else None)) is None:
            return False
        options["threads"] = min(options["threads"], allowed_cpus())
        self._scorer = Scorer(bundle.folder, device="cpu", **options)
        self._scorer.load()
        return True

    def score(self, documents: pa.Table) -> pa.Table:
        return pa.concat_tables(self._scorer.stream(documents.to_batches()))
