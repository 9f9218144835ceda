"""Where a model fits: a run's pooled figures, their spread, its groups and its extremes."""

from dataclasses import asdict, dataclass
from typing import Any

from ..metrics import Totals
from . import figures
from .figures import ALL, Histogram, Ranked, by_document
from .runs import Run
from .workspace import workspace

QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
EXTREMES = 10
SHOWN = "id", "tokens", "bytes", "cross_entropy", "perplexity", "bits_per_byte"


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
        return figures.macro_average(self.groups)

    def to_dict(self) -> dict[str, Any]:
        run, groups = self.run, {value: each.to_dict() for value, each in self.groups.items()}
        return self.totals.to_dict() | {
            "complete": run.complete,
            "failed_files": [asdict(each) for each in run.manifest.failures(run.parts.ledger)],
            "quantiles": {
                name: dict(zip(map(str, QUANTILES), each, strict=True))
                for name, each in self.quantiles.items()
            },
            **{name: getattr(self, name) for name in ("ranked_by", "highest", "lowest")},
            **({"by": self.by, "groups": groups, "macro_average": self.macro_average} if self.by else {}),
            **({"drift": run.manifest.drift} if run.manifest.drift else {}),
            "settings": run.settings,
        }


def report(run: Run, by: str | None = None) -> Report:
    with workspace(run.manifest.inputs) as space:
        space.load("scores", run, by)
        groups = figures.totals(space, "scores", "grp")
        totals = sum(groups.values(), Totals())
        entropy, bits = (
            Ranked(space, "scores", by_document(name), ALL, QUANTILES)
            for name in ("cross_entropy", "bits_per_byte")
        )
        quantiles = {
            "cross_entropy": entropy.quantiles(),
            "perplexity": entropy.quantiles(scale=figures.exp),
            "bits_per_byte": bits.quantiles(),
        }
        low, *_, high = quantiles["cross_entropy"]
        histogram = None
        if low is not None and high is not None:
            histogram = figures.histogram(space, "scores", by_document("cross_entropy"), low, high)
        ranked_by = "cross_entropy" if totals.bytes is None else "bits_per_byte"
        highest, lowest = (
            [
                space.place(key)
                for (key,) in space.ask(
                    f"""select key from scores where tokens > 0
                    order by {by_document(ranked_by)} {way}, key limit {EXTREMES}"""
                )
            ]
            for way in ("desc", "asc")
        )
    rows = run.rows({*highest, *lowest}, SHOWN)
    extremes = [rows[each] for each in highest], [rows[each] for each in lowest]
    return Report(run, totals, quantiles, histogram, ranked_by, *extremes, by, groups if by else {})
