"""What `select` returns, and its tables for a terminal or a notebook."""

import heapq
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...wording import counted, notebook_html

_NOTEBOOK_GROUPS = 40


@dataclass(frozen=True)
class MetricCutoffs:
    """The values of a metric between which records were kept. An end is None if it is open or not known."""

    metric: str
    low: float | None
    high: float | None


@dataclass(frozen=True)
class BucketCounts:
    """The documents and tokens in a bucket, and its cut-offs. `high` belongs to it only if it is open."""

    kept: int
    kept_tokens: int
    low: float | None
    high: float | None


@dataclass(frozen=True)
class SelectionCounts:
    """What became of the documents of a group, or of all groups.

    Attributes:
        documents: The number of records, of any status.
        kept: The number of those that were written.
        dropped: The number of the others.
        empty: The number of records with no token to score. If there is a metric, they are dropped.
        failed: The number of records with an error. If there is a metric, they are dropped.
        without_value: The number of records that are ok, and were dropped because they lack a metric.
        kept_tokens: The scored tokens of the records that were written.
        cutoffs: The cut-offs of each metric. For buckets, they span them all.
        buckets: The counts of each bucket, by its name.
    """

    documents: int
    kept: int
    dropped: int
    empty: int
    failed: int
    without_value: int
    kept_tokens: int
    cutoffs: list[MetricCutoffs]
    buckets: dict[str, BucketCounts]

    @property
    def low(self) -> float | None:
        """The lower cut-off of the first metric."""
        return self.cutoffs[0].low if self.cutoffs else None

    @property
    def high(self) -> float | None:
        """The upper cut-off of the first metric."""
        return self.cutoffs[0].high if self.cutoffs else None

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl select --json` prints for these documents."""
        return asdict(self) | {"low": self.low, "high": self.high}


class TextTable(NamedTuple):
    """A table's cells as they are shown, with the header first. The first `words` columns hold names."""

    rows: list[list[str]]
    words: int


@dataclass(frozen=True, repr=False)
class Selection:
    """The result of `select`. A notebook shows it as a table.

    Attributes:
        output: The folder that holds the copies.
        files: The number of copies in it.
        metrics: The metrics that the records were chosen by. With `minus`, a score's ends in `_difference`.
        by: The column that makes the groups, if any.
        overall: The counts over all records. With `by`, only the groups have cut-offs.
        groups: The counts and the cut-offs of each group, by its name.
        skipped_files: The damaged inputs that `skip_damaged` has left out.
    """

    output: Path
    files: int
    metrics: list[str]
    by: str | None
    overall: SelectionCounts
    groups: dict[str, SelectionCounts]
    skipped_files: list[str]

    @property
    def notes(self) -> list[str]:
        """The lines that are shown below the tables."""
        notes = [f"{self.output} holds {self.overall.kept_tokens:,} tokens in {self.files:,} file(s)."]
        if self.overall.without_value:
            notes.append(f"Dropped for lack of a value: {counted(self.overall.without_value, 'document')}.")
        return notes + [f"Left out as damaged: {name}" for name in self.skipped_files]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl select --json` prints."""
        content: dict[str, Any] = {"metric": next(iter(self.metrics), None), "metrics": self.metrics}
        content |= {"files": self.files, "skipped_files": self.skipped_files} | self.overall.to_dict()
        if self.by:
            content |= {"by": self.by, "groups": {name: row.to_dict() for name, row in self.groups.items()}}
        return content

    def tables(self, groups: Sequence[str]) -> list[TextTable]:
        """Returns the table of counts for these groups and for all, and that of any buckets."""
        ends = [label for metric in self.metrics for label in (f"{metric} from", "to")]
        totals = [[self.by or "", *ends, "documents", "kept", "dropped", "(empty)", "(failed)"]]
        buckets = [[self.by or "", "bucket", "from", "to", "documents", "tokens"]]
        for name, counts in [*((name, self.groups[name]) for name in groups), ("all", self.overall)]:
            cutoffs = [_cutoff(end) for band in counts.cutoffs for end in (band.low, band.high)]
            amounts = counts.documents, counts.kept, counts.dropped, counts.empty, counts.failed
            totals.append([name, *cutoffs, *(f"{amount:,}" for amount in amounts)])
            for label, bucket in counts.buckets.items():
                cutoffs = [_cutoff(bucket.low), _cutoff(bucket.high)]
                buckets.append([name, label, *cutoffs, f"{bucket.kept:,}", f"{bucket.kept_tokens:,}"])
        return [TextTable(totals, 1), *([TextTable(buckets, 2)] if self.overall.buckets else [])]

    def __repr__(self) -> str:
        kept = f"kept={self.overall.kept}, documents={self.overall.documents}, files={self.files}"
        return f"Selection({str(self.output)!r}, {kept})"

    def _repr_html_(self) -> str:
        largest = heapq.nlargest(_NOTEBOOK_GROUPS, self.groups, key=lambda name: self.groups[name].documents)
        notes = self.notes
        if len(largest) < len(self.groups):
            notes.insert(0, f"These are the largest of {len(self.groups):,} groups; `groups` has all.")
        return notebook_html([table.rows for table in self.tables(sorted(largest))], notes)


def _cutoff(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"
