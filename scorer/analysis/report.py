"""A run's pooled metrics, their spread over documents, its groups, and its most extreme documents."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from ..metrics import METRICS, Totals
from ..wording import HEADLINE_METRICS
from . import statistics
from .database import Database, load_scores, open_database
from .run import FileRow, Run
from .statistics import EXTREME_DOCUMENTS, ONE_GROUP, Histogram, Quantiles, metric_sql

QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


@dataclass(frozen=True)
class Report:
    """The result of `report`."""

    run: Run
    totals: Totals
    quantiles: dict[str, list[float | None]]  # For each metric, these are the documents' at QUANTILES.
    histogram: Histogram | None  # It counts the documents by their cross-entropy.
    ranked_by: str  # This is the metric in which documents are `highest` and `lowest`.
    highest: list[dict[str, Any]]
    lowest: list[dict[str, Any]]
    by: str | None
    groups: dict[str, Totals]

    @property
    def macro_average(self) -> dict[str, float | None]:
        """The plain mean of the groups' metrics, in which each group counts alike."""
        scored = [group for group in self.groups.values() if group.tokens]
        return {metric: _mean([getattr(group, metric) for group in scored]) for metric in METRICS}

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        levels = list(map(str, QUANTILES))
        content = self.totals.to_dict() | {
            "complete": self.run.complete,
            "failed_files": [asdict(failure) for failure in self.run.failures],
            "quantiles": {name: dict(zip(levels, row, strict=True)) for name, row in self.quantiles.items()},
            "ranked_by": self.ranked_by,
            "highest": self.highest,
            "lowest": self.lowest,
        }
        if self.by:
            groups = {name: totals.to_dict() for name, totals in self.groups.items()}
            content |= {"by": self.by, "groups": groups, "macro_average": self.macro_average}
        if self.run.manifest.worst_drift:
            content["drift"] = asdict(self.run.manifest.worst_drift)
        return content | {"settings": self.run.settings}


def report(run: Run, by: str | None = None, charts: bool = False) -> Report:
    """Summarizes a run, and its groups by the column `by`. `charts` adds the histogram, for a page."""
    with open_database(run) as db:
        load_scores(db, run, by)
        groups = statistics.totals_by_group(db, "scores")
        totals = sum(groups.values(), Totals())
        quantiles = _quantiles(db)
        low, *_, high = quantiles["cross_entropy"]
        histogram = None
        if charts and low is not None and high is not None:
            histogram = statistics.histogram(db, "scores", metric_sql("cross_entropy"), low, high)
        ranked_by = "cross_entropy" if totals.bytes is None else "bits_per_byte"
        highest = _extreme_documents(db, ranked_by, "desc")
        lowest = _extreme_documents(db, ranked_by, "asc")
    rows = run.look_up({*highest, *lowest}, ["id", "tokens", "bytes", *HEADLINE_METRICS])
    return Report(
        run=run,
        totals=totals,
        quantiles=quantiles,
        histogram=histogram,
        ranked_by=ranked_by,
        highest=[rows[document] for document in highest],
        lowest=[rows[document] for document in lowest],
        by=by,
        groups=groups if by else {},
    )


def _quantiles(db: Database) -> dict[str, list[float | None]]:
    nats = Quantiles(db, "scores", metric_sql("cross_entropy"), ONE_GROUP, QUANTILES)
    bits = Quantiles(db, "scores", metric_sql("bits_per_byte"), ONE_GROUP, QUANTILES)
    perplexities = nats.of(transform=statistics.to_perplexity)
    return {"cross_entropy": nats.of(), "perplexity": perplexities, "bits_per_byte": bits.of()}


def _extreme_documents(db: Database, metric: str, direction: str) -> list[FileRow]:
    rows = db.query(
        f"""select key, {metric_sql(metric)} as value from scores where value is not null
        order by value {direction}, key limit {EXTREME_DOCUMENTS}"""
    )
    return [db.decode_key(key) for key, _ in rows]


def _mean(values: list[Any]) -> float | None:
    """Divides before it adds, since a sum of word perplexities may overflow."""
    return math.fsum(value / len(values) for value in values) if values and None not in values else None
