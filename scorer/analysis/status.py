"""`status`: whether a run is going, how much of it is done, and how long the rest will take."""

import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..corpus.io.compression import is_compressed
from ..store.claims import Activity, Claim
from ..store.folder import is_run_folder, read_run
from ..store.ledger import REPAIR_ADVICE, FileFailure
from ..store.manifest import RunManifest, stopped_at_limit
from ..store.parts import Parts
from ..store.shards import usual_text_bytes
from ..store.tally import ShardTally
from ..wording import counted, notebook_html

State = Literal["running", "stopped", "complete"]
Detail = Literal["starting", "not begun", "at the limit", "damaged input"]

_MOST_UNFINISHED = 0.999  # An estimate must not say that all is done while rows are lacking.
_SHARDS_NAMED = 8


@dataclass(frozen=True)
class ShardStatus:
    """The state of one shard. Its attributes mean what those of `Status` do.

    Attributes:
        shard: The shard as --shard names it, such as "0/4".
        detail: "starting", "not begun", "damaged input" or None. A shard that has all its rows within a
            limit is complete.
    """

    shard: str
    state: State
    detail: Detail | None
    documents: int
    share: float | None
    seconds_left: float | None


@dataclass(frozen=True, repr=False)
class Status:
    """The state of a run at one moment.

    Attributes:
        state: "running" while any process works on the run, and otherwise "complete" or "stopped".
        detail: "starting" before it scores, "at the limit" or "damaged input" if it has stopped for that
            reason alone, and otherwise None.
        documents: The rows that are saved.
        share: An estimate of the fraction that is done, of all that can be scored within any limit or
            sample. It is None if that cannot be known, as for a pipe that is still open.
        seconds_left: An estimate of the time to the end. It is None unless every unfinished shard is
            running, and knows its pace and its end.
        shards: The state of each shard. A run without --shard has one.
        failed_files: The inputs that could not be read to their end.
    """

    state: State
    detail: Detail | None
    documents: int
    share: float | None
    seconds_left: float | None
    shards: list[ShardStatus]
    failed_files: list[FileFailure]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl status --json` prints."""
        return asdict(self)

    @property
    def why_incomplete(self) -> str | None:
        """Why the run is not complete and what to do, worded to follow a colon, or None if it is complete."""
        if self.state == "complete":
            return None
        if self.detail == "damaged input":
            example = self.failed_files[0].file
            return (
                f"{len(self.failed_files):,} input(s) could not be read, such as {example}. {REPAIR_ADVICE}"
            )
        if self.detail == "at the limit":
            return "it stopped at --limit. Score again without that"
        done = f"{counted(self.documents, 'document')} saved"
        if self.share is not None:
            done = f"{_percent(self.share)} done"
        idle = _idle_shards(self.shards) if len(self.shards) > 1 else []
        if self.state == "stopped" and not idle:
            return f"it stopped with {done}. Run the same score command again to finish it"
        if self.state == "stopped":
            return (
                f"it stopped with {done}, and lacks {_shard_names(idle)}. "
                "The score command without --shard finishes it"
            )
        going = f"it is {self.detail or 'still going'}, with {done}"
        if idle:
            return f"{going}, but lacks {_shard_names(idle)}. Start what is missing with --shard"
        left = "" if self.seconds_left is None else f" and about {_duration(self.seconds_left)} left"
        return f"{going}{left}. Wait for it to end"

    def table(self) -> list[list[str]]:
        """Returns the cells of a table: a heading, a row for each shard if there are several, and the run."""
        shards = [[shard.shard, *_cells(shard)] for shard in self.shards if len(self.shards) > 1]
        heading = ["shard" if shards else "", "state", "documents", "done", "time left"]
        return [heading, *shards, ["all" if shards else "run", *_cells(self)]]

    def __repr__(self) -> str:
        shown = ("state", "documents", "share", "seconds_left")
        return f"Status({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def _repr_html_(self) -> str:
        why = self.why_incomplete
        return notebook_html([self.table()], [f"The run is not complete: {why}."] if why else [])


def status(run: str | os.PathLike[str]) -> Status:
    """Tells how far a run has come, as `fastppl status` does. It writes nothing, and disturbs no shard.

    Args:
        run: A run folder, to which processes on any machine may be writing.
    """
    folder = Path(run)
    activity = Activity(folder)
    if activity.latest and not is_run_folder(folder):
        return _status_before_setup(activity, activity.latest)
    return status_of(activity, *read_run(folder))


def status_of(activity: Activity, manifest: RunManifest, parts: Parts) -> Status:
    """Returns the status of a run that has been read, after its `activity` was."""
    latest = activity.latest or Claim(0, 1, None)
    is_running = bool(activity.running or activity.starting)
    limit = None if manifest.settings["joined"] else manifest.settings["limit"]
    if is_running:  # A resume may raise the limit, and the manifest hears of that last.
        limit = latest.limit
    ledger = parts.ledger
    text_bytes = {
        name: usual_text_bytes(stored.size or ledger.piped_bytes(name), stored.format, is_compressed(name))
        for name, stored in manifest.inputs.items()
    }
    tally = ShardTally(manifest, parts, latest.shards, limit, text_bytes)
    shards = [
        _shard_status(Claim(index, latest.shards, limit), activity, tally, len(manifest.inputs))
        for index in range(latest.shards)
    ]
    documents = ledger.totals.documents
    failures = manifest.failures(ledger)
    shares = np.array([shard.share for shard in shards], float)
    share = _known(np.average(shares, weights=tally.work))
    if is_running:
        running = [shard for shard in shards if shard.state == "running"]
        times = [shard.seconds_left for shard in running if shard.seconds_left is not None]
        seconds_left = max(times) if len(times) == len(running) and not _idle_shards(shards) else None
        is_starting = all(shard.detail == "starting" for shard in running)
        return Status(
            "running", "starting" if is_starting else None, documents, share, seconds_left, shards, failures
        )
    if manifest.is_complete(ledger):
        return Status("complete", None, documents, 1.0, 0.0, shards, failures)
    detail: Detail | None = None
    if stopped_at_limit(manifest.settings, documents):
        detail = "at the limit"
    elif failures and not tally.lacks_rows.any():
        detail = "damaged input"
    return Status("stopped", detail, documents, share, None, shards, failures)


def _shard_status(claim: Claim, activity: Activity, tally: ShardTally, inputs: int) -> ShardStatus:
    index = claim.shard
    name = f"{index}/{claim.shards}"
    documents = int(tally.documents[index])
    note = activity.running.get(claim)
    share = tally.share[index]
    if note and note.inputs == inputs:
        share = np.maximum(share, note.share)
    known_share = _known(np.minimum(share, _MOST_UNFINISHED)) if tally.lacks_rows[index] else 1.0
    if note:
        return ShardStatus(name, "running", None, documents, known_share, note.seconds_left)
    if claim in activity.starting:
        return ShardStatus(name, "running", "starting", documents, known_share, None)
    if claim in activity.running:
        return ShardStatus(name, "running", None, documents, known_share, None)
    if tally.lacks_rows[index]:
        has_begun = claim in activity.claimed or claim in activity.announced or claim.shards == 1
        return ShardStatus(name, "stopped", None if has_begun else "not begun", documents, known_share, None)
    if tally.has_damage[index]:
        return ShardStatus(name, "stopped", "damaged input", documents, known_share, None)
    return ShardStatus(name, "complete", None, documents, known_share, 0.0)


def _status_before_setup(activity: Activity, latest: Claim) -> Status:
    """Returns the status of a run whose first shard has not yet written the manifest."""
    alive = {*activity.starting, *activity.running}
    shards = []
    for index in range(latest.shards):
        claim = latest._replace(shard=index)
        name = f"{index}/{claim.shards}"
        if claim in alive:
            shards.append(ShardStatus(name, "running", "starting", 0, 0.0, None))
        else:
            has_begun = claim in activity.claimed or claim in activity.announced
            shards.append(ShardStatus(name, "stopped", None if has_begun else "not begun", 0, 0.0, None))
    if alive:
        return Status("running", "starting", 0, 0.0, None, shards, [])
    return Status("stopped", None, 0, 0.0, None, shards, [])


def _idle_shards(shards: list[ShardStatus]) -> list[str]:
    """Returns the names of the shards that have rows to score, and no process."""
    return [shard.shard for shard in shards if shard.state == "stopped" and shard.detail != "damaged input"]


def _known(share: float) -> float | None:
    return None if math.isnan(share) else round(float(share), 6)


def _cells(row: Status | ShardStatus) -> list[str]:
    state = f"{row.state} ({row.detail})" if row.detail else row.state
    left = "-" if row.seconds_left is None or row.state == "complete" else _duration(row.seconds_left)
    return [state, f"{row.documents:,}", "-" if row.share is None else _percent(row.share), left]


def _percent(share: float) -> str:
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


def _shard_names(names: list[str]) -> str:
    more = ", ..." if len(names) > _SHARDS_NAMED else ""
    amount = "a shard" if len(names) == 1 else f"{len(names):,} shards"
    return f"{amount} ({', '.join(names[:_SHARDS_NAMED])}{more})"
