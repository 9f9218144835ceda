"""What a command is asked to score, and how."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..corpus import Input, ReadingOptions
from ..engine import Scorer
from ..store import RunManifest
from .row_selection import EVERYWHERE, Portion, Sample, Shard


@dataclass(frozen=True)
class Job:
    scorer: Scorer
    inputs: Sequence[Input]
    reading: ReadingOptions
    limit: int | None
    shard: Shard
    sample: Sample
    max_drift: float
    joined: dict[str, Any] | None = None  # how the one input was read, where the protocol made it of many
    is_cut: bool = False  # That one input leaves out records that lie past the limit.
    drop_rows: Sequence[str] = ()  # names or patterns of the inputs that may lose their rows

    @property
    def settings(self) -> dict[str, Any]:
        limit = self.joined["limit"] if self.joined else self.limit
        amount = self.sample.settings | {"limit": limit, "joined": self.joined}
        return self.scorer.settings | asdict(self.reading) | amount

    @property
    def records_within_limit(self) -> int | None:
        """About so many records are read to reach the limit, which counts only those of the sample."""
        return self.limit and round(self.limit / (self.sample.fraction or 1))

    def portion(self, name: str, manifest: RunManifest) -> Portion:
        """The rows within a limit lie in the first files, so then every shard takes from every file."""
        return self.shard.portion(name, EVERYWHERE if self.limit else manifest.inputs[name].span)
