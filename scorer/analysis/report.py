"""Where a model fits: a run's pooled figures, their spread, its groups and its extremes."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from ..metrics import METRICS, Totals
from ..wording import HEADLINE_METRICS
from . import statistics as figures
from .database import Workspace, load, workspace
from .run import Place, Run
from .statistics import ALL, EXTREMES, Histogram, Ranked, by_document

QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


@dataclass(frozen=True)
class Report:
    run: Run
    totals: Totals
    quantiles: dict[str, list[float | None]]  # of documents' figures, at QUANTILES
    histogram: Histogram | None  # of documents' cross-entropy
    ranked_by: str
    highest: list[dict[str, Any]]
    lowest: list[dict[str, Any]]
    by: str | None
    groups: dict[str, Totals]

    @property
    def macro_average(self) -> dict[str, float | None]:
        """The plain mean of the groups' figures, in which each group counts alike."""
        scored = [each for each in self.groups.values() if each.tokens]
        return {name: _mean([getattr(each, name) for each in scored]) for name in METRICS}

    def to_dict(self) -> dict[str, Any]:
        found = self.totals.to_dict() | {
            "complete": self.run.complete,
            "failed_files": [asdict(each) for each in self.run.failures],
            "quantiles": {
                name: dict(zip(map(str, QUANTILES), each, strict=True))
                for name, each in self.quantiles.items()
            },
            "ranked_by": self.ranked_by,
            "highest": self.highest,
            "lowest": self.lowest,
        }
        if self.by:
            groups = {name: each.to_dict() for name, each in self.groups.items()}
            found |= {"by": self.by, "groups": groups, "macro_average": self.macro_average}
        if self.run.manifest.worst_drift:
            found["drift"] = asdict(self.run.manifest.worst_drift)
        return found | {"settings": self.run.settings}


def report(run: Run, by: str | None = None, charts: bool = False) -> Report:
    """`charts` adds the histogram, for a page."""
    with workspace(run.manifest.inputs) as space:
        load(space, run, by)
        groups = figures.totals(space, "scores")
        totals = sum(groups.values(), Totals())
        quantiles = _quantiles(space)
        low, *_, high = quantiles["cross_entropy"]
        histogram = None
        if charts and low is not None and high is not None:
            histogram = figures.histogram(space, "scores", by_document("cross_entropy"), low, high)
        ranked_by = "cross_entropy" if totals.bytes is None else "bits_per_byte"
        highest = _first(space, ranked_by, "desc")
        lowest = _first(space, ranked_by, "asc")
    rows = run.rows({*highest, *lowest}, ["id", "tokens", "bytes", *HEADLINE_METRICS])
    return Report(
        run=run,
        totals=totals,
        quantiles=quantiles,
        histogram=histogram,
        ranked_by=ranked_by,
        highest=[rows[each] for each in highest],
        lowest=[rows[each] for each in lowest],
        by=by,
        groups=groups if by else {},
    )


def _quantiles(space: Workspace) -> dict[str, list[float | None]]:
    entropy = Ranked(space, "scores", by_document("cross_entropy"), ALL, QUANTILES)
    bits = Ranked(space, "scores", by_document("bits_per_byte"), ALL, QUANTILES)
    return {
        "cross_entropy": entropy.quantiles(),
        "perplexity": entropy.quantiles(scale=figures.exp),
        "bits_per_byte": bits.quantiles(),
    }


def _first(space: Workspace, metric: str, direction: str) -> list[Place]:
    figure = by_document(metric)
    found = space.ask(
        f"""select key from scores where {figure} is not null
        order by {figure} {direction}, key limit {EXTREMES}"""
    )
    return [space.place(key) for (key,) in found]


def _mean(values: list[Any]) -> float | None:
    """Divides first, since a sum of word perplexities may overflow."""
    return math.fsum(each / len(values) for each in values) if values and None not in values else None
