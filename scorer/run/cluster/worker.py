"""What runs on a Ray node, which may have neither the model nor a shared disk."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray

from ...engine.scorer import Scorer
from ...errors import ClusterError
from ...exporter.api import received_bundle
from ...exporter.runtime import allowed_cpus
from ...options import ScoringOptions

BundleChunks = list[tuple[str, Any]]  # Each is a file's name, and Ray's reference to a part of its bytes.


class Worker:
    """An actor that holds the model. It reads no input and writes no score."""

    _scorer: Scorer

    def load(
        self, driver_version: str, bundle_key: str, options: ScoringOptions, chunks: BundleChunks
    ) -> bool:
        """Loads the model. Returns False if this node's cache lacks the bundle, and `chunks` is empty."""

        def write_bundle(folder: Path) -> None:
            for name, chunk in chunks:
                with (folder / name).open("ab") as file:
                    file.write(ray.get(chunk))

        own_version = version("fastppl")
        if own_version != driver_version:
            raise ClusterError(
                f"A Ray node has fastppl {own_version}, and the driver {driver_version}. Install the same."
            )
        bundle = received_bundle(bundle_key, write_bundle if chunks else None)
        if bundle is None:
            return False
        threads = min(options.threads or 1, allowed_cpus())
        self._scorer = Scorer(
            bundle.folder,
            **vars(replace(options, revision=None, tokenizer=None, device="cpu", threads=threads)),
        )
        self._scorer.load()
        return True

    def score(self, documents: pa.Table) -> pa.Table:
        """Returns the scores of these documents, in order."""
        return pa.concat_tables(self._scorer.stream(documents.to_batches()))
