"""What one call is asked to score, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..corpus.formats.records import Indices
from ..corpus.inputs.input import Input
from ..engine.scorer import Scorer
from ..options import JobOptions, ReadingOptions
from ..store.manifest import RunManifest
from .joined_input import JoinedInput
from .row_selection import WHOLE_SPAN, Portion, Shard, random_sample

# A run of plain text records no template, since its scores do not depend on one.
WITHOUT_CHAT: dict[str, Any] = {"chat_template": None, "chat_date": None}


@dataclass(frozen=True)
class Job:
    """A scorer, its inputs and its options. A run folder may take several jobs to finish."""

    scorer: Scorer
    inputs: Sequence[Input]
    reading: ReadingOptions
    options: JobOptions
    shard: Shard
    joined: JoinedInput | None  # Under some protocols, the only input is this one, made of the user's.
    is_chat: bool = False  # The run is known to hold conversations.
    conversation_bytes: float | None = None  # This is the mean size of the first ones, with their prompts.

    @property
    def settings(self) -> dict[str, Any]:
        """What a run folder records of the job."""
        joined = {"joined": self.joined.settings if self.joined else None}
        scoring = self.scorer.settings | ({} if self.is_chat else WITHOUT_CHAT)
        return scoring | self.reading.settings() | self.options.settings() | joined

    @property
    def limit(self) -> int | None:
        """The most records to score. A joined input has had the limit applied already."""
        return None if self.joined else self.options.limit

    @property
    def records_within_limit(self) -> int | None:
        """About how many records are read to reach the limit, which counts only those of the sample."""
        return self.limit and round(self.limit / (self.options.sample or 1))

    def sampled(self, name: str, rows: Indices) -> Indices:
        """Returns those rows of an input that are in the sample, which without --sample is all."""
        return random_sample(name, rows, self.options.sample, self.options.seed)

    def portion(self, name: str, manifest: RunManifest) -> Portion:
        """Returns this shard's portion of an input."""
        # The rows within a limit lie in the first files, so then every shard takes from every file.
        return self.shard.portion(name, WHOLE_SPAN if self.limit else manifest.inputs[name].span)
