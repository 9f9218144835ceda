"""A run folder, opened for reading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..corpus import KEPT, find_column
from ..errors import InputError
from ..store import read_run
from .sources import Sources

Place = tuple[str, int]  # file, row


class Run:
    """`inputs` is the folder or URL that the inputs have moved to, if they have."""

    def __init__(self, path: str, inputs: str | None = None) -> None:
        self.path = path
        self.manifest, self.parts = read_run(Path(path))
        if not self.parts.paths:
            raise InputError(f"{path} holds no scores yet.")
        self.settings, self.complete = self.manifest.settings, self.manifest.is_complete(self.parts.ledger)
        with self.parts.paths[0].open("rb") as file:
            self.schema: pa.Schema = pq.read_schema(file)
        self.sources = Sources(self.manifest, self.parts, inputs)

    @property
    def why_incomplete(self) -> str | None:
        if self.complete:
            return None
        if failures := self.manifest.failures(self.parts.ledger):
            return f"{failures[0]}. Replace it with a whole copy, and score again"
        if self.parts.ledger.totals.documents == self.settings["limit"]:
            return "it stopped at --limit. Score again without that"
        return "it is still going, or was stopped. The same score command finishes it"

    def column(self, wanted: str) -> str | None:
        """A kept column comes before one of ours of the same name."""
        names = self.schema.names
        return find_column(KEPT + wanted, names) or find_column(wanted, names)

    def batches(
        self, columns: Iterable[str], paths: Iterable[Path] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Of the inputs that were known when the run was opened."""
        columns, known = list(dict.fromkeys(["file", "row", *columns])), self.manifest.inputs
        for path in self.parts.paths if paths is None else paths:
            with path.open("rb") as file:
                for batch in pq.ParquetFile(file).iter_batches(1 << 16, columns=columns, use_threads=False):
                    names = [name for name in pc.unique(batch["file"]).to_pylist() if name in known]
                    yield batch.filter(pc.is_in(batch["file"], pa.array(names, pa.string())))

    def rows(self, places: Iterable[Place], columns: Iterable[str]) -> dict[Place, dict[str, Any]]:
        by_file = defaultdict(list)
        found: dict[Place, dict[str, Any]] = {}
        for file, row in places:
            by_file[file].append(row)
        for file, rows in by_file.items():
            for batch in self.batches(columns, self.parts.holding(file)):
                chosen = pc.and_(pc.equal(batch["file"], file), pc.is_in(batch["row"], pa.array(rows)))
                found |= {(file, each["row"]): each for each in batch.filter(chosen).to_pylist()}
        return found
