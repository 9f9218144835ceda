"""What `report` and `compare` return."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ..metrics import METRICS, Totals
from ..wording import HEADLINE_METRICS, METRIC_FORMATS, TOO_FEW_WINDOWS, counted
from . import pages
from .compare_queries import Differences
from .run import Run
from .statistics import Histogram

QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)

MetricQuantiles = dict[str, dict[float, float | None]]  # Each metric has a value for each of QUANTILES.

_TOKENIZERS_DIFFER = (
    "The tokenizers differ, so the same text is cut into different tokens. Cross-entropy and "
    "perplexity are per token and cannot be compared across them; bits per byte can."
)


class Distribution(NamedTuple):
    """Histograms of the documents' metric, all over the same bins."""

    overall: Histogram
    groups: dict[str, Histogram]  # These are the groups with the most tokens, in the order of their medians.


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `report`. A notebook shows it as tables and charts.

    Attributes:
        run: The run folder, with its `path` and `settings`, and whether it is `complete`.
        totals: The pooled metrics of all documents.
        quantiles: The quantiles of the documents' own figures, as in `quantiles["perplexity"][0.9]`.
        ranked_by: The metric of `highest`, `lowest`, `group_quantiles` and `distribution`.
        highest: The rows of the ten documents with the highest values.
        lowest: The rows of the ten documents with the lowest values.
        by: The column that makes the groups, if any.
        groups: The pooled metrics of each group, by its name.
        group_quantiles: Each group's quantiles of `ranked_by`, and of `ifd` if the run has it, as in
            `group_quantiles["en"]["bits_per_byte"][0.9]`.
        distribution: The counts behind the charts. It is None if no document has the metric.
    """

    run: Run
    totals: Totals
    quantiles: MetricQuantiles
    ranked_by: str
    highest: list[dict[str, Any]]
    lowest: list[dict[str, Any]]
    by: str | None
    groups: dict[str, Totals]
    group_quantiles: dict[str, MetricQuantiles]
    distribution: Distribution | None

    @property
    def macro_average(self) -> dict[str, float | None]:
        """The plain mean of the groups' metrics, in which each group counts alike."""
        scored = [group for group in self.groups.values() if group.tokens]
        return {metric: _mean([getattr(group, metric) for group in scored]) for metric in METRICS}

    @property
    def group_metrics(self) -> list[str]:
        """The metrics of which each group has quantiles."""
        return list(next(iter(self.group_quantiles.values()), {}))

    @property
    def pooled_metric(self) -> str:
        """The metric whose interval is shown for each group. It is `ranked_by`, if that can be pooled."""
        return self.ranked_by if self.ranked_by in HEADLINE_METRICS else default_metric(self.totals)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl report --json` prints."""
        content = self.totals.to_dict() | {
            "complete": self.run.complete,
            "failed_files": [asdict(failure) for failure in self.run.failures],
            "quantiles": _with_text_keys(self.quantiles),
            "ranked_by": self.ranked_by,
            "highest": self.highest,
            "lowest": self.lowest,
        }
        if self.by:
            groups = {
                name: totals.to_dict() | {"quantiles": _with_text_keys(self.group_quantiles[name])}
                for name, totals in self.groups.items()
            }
            content |= {"by": self.by, "groups": groups, "macro_average": self.macro_average}
        if self.run.manifest.worst_drift:
            content["drift"] = asdict(self.run.manifest.worst_drift)
        return content | {"settings": self.run.settings}

    def __repr__(self) -> str:
        fields = [repr(self.run.path), f"documents={self.totals.documents}"]
        for metric, style in HEADLINE_METRICS.items():
            value = getattr(self.totals, metric)
            fields.append(f"{metric}={value and round(value, style.decimals)}")
        if self.by:
            fields.append(f"by={self.by!r}, groups={len(self.groups)}")
        return f"Report({', '.join(fields)})"

    def _repr_html_(self) -> str:
        return pages.render("report_notebook.html", report=self)


@dataclass(frozen=True, repr=False)
class ComparedRun:
    """One run's results in a comparison. For the baseline, all that is measured against it is empty.

    Attributes:
        label: The name by which the run is shown.
        run: The run folder, with its `path` and `settings`, and whether it is `complete`.
        totals: The pooled metrics of the documents that are ok in all runs.
        groups: The pooled metrics of each group, by its name.
        left_out: The number of the run's rows that are not ok, or not ok in another run.
        unpaired_files: The files that have rows, and no match among the baseline's files.
        same_tokenizer: Whether the run has the baseline's tokenizer.
        same_windows: Whether the run and the baseline each scored one whole text, in the same windows.
        differing_settings: The baseline's value and then this run's, for each setting that differs.
        differences: The run's metrics less the baseline's, each with a `value` and a paired `interval`.
        group_differences: The differences in each group, by its name.
        rank_correlation: Spearman's correlation of the documents' metric with the baseline's.
        most_different: The ten documents whose metric differs most from the baseline's.
    """

    label: str
    run: Run
    totals: Totals
    groups: dict[str, Totals]
    left_out: int
    unpaired_files: list[str]
    same_tokenizer: bool
    same_windows: bool
    differing_settings: dict[str, list[Any]]
    differences: Differences
    group_differences: dict[str, Differences]
    rank_correlation: float | None
    most_different: list[dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl compare --json` prints for this run."""
        content = {
            "label": self.label,
            "run": self.run.path,
            **_summary(self.totals, self.differences),
            "complete": self.run.complete,
            "left_out": self.left_out,
            "unpaired_files": self.unpaired_files,
            "same_tokenizer": self.same_tokenizer,
            "rank_correlation": self.rank_correlation,
            "differing_settings": self.differing_settings,
            "most_different": self.most_different,
        }
        if self.groups:
            content["groups"] = {
                name: _summary(totals, self.group_differences.get(name, {}))
                for name, totals in self.groups.items()
            }
        return content | {"settings": self.run.settings}

    def __repr__(self) -> str:
        return f"ComparedRun({self.label!r}, {self.totals!r})"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. A notebook shows it as tables.

    Attributes:
        entries: The results of each run, with the baseline first.
        metric: The metric by which the runs are compared, and their documents ranked.
        same_tokenizer: Whether all the runs have one tokenizer.
        by: The column that makes the groups, if any.
    """

    entries: list[ComparedRun]
    metric: str
    same_tokenizer: bool
    by: str | None

    @property
    def further_metrics(self) -> list[str]:
        """The metrics that are worth showing beside `metric`."""
        return ["perplexity", "bits_per_byte"] if self.same_tokenizer else []

    @property
    def is_whole_text(self) -> bool:
        """Whether the runs are compared on one text that a protocol has joined, and not on documents."""
        return any(entry.run.settings["joined"] for entry in self.entries)

    @property
    def scope(self) -> str:
        """A sentence on what the figures cover."""
        if self.is_whole_text:
            return "Over one whole text. An interval is over its windows, not over documents."
        return f"Over the {self.entries[0].totals.documents:,} documents that are ok in all runs."

    @property
    def notes(self) -> list[str]:
        """The caveats that a reader of the figures must know."""
        notes = [] if self.same_tokenizer else [_TOKENIZERS_DIFFER]
        latest_rules = max(entry.run.settings["rules"] for entry in self.entries)
        for entry in self.entries:
            if entry.run.settings["rules"] != latest_rules:
                notes.append(
                    f"{entry.label} was begun by an earlier fastppl, whose rules for the tokenizer, the "
                    "start token and unknown tokens can give the same model other scores."
                )
        with_bytes = [entry.totals for entry in self.entries if entry.totals.bytes is not None]
        if with_bytes and with_bytes[0].without_bytes:
            notes.append(
                f"Bits per byte leaves out {with_bytes[0].without_bytes:,} document(s) in every run, because "
                "some run has unknown or unscored tokens in them."
            )
        for entry in self.entries:
            if not entry.run.complete:
                notes.append(f"{entry.label} is not complete: {entry.run.why_incomplete}.")
            if entry.unpaired_files:
                notes.append(
                    f"{entry.label} has {len(entry.unpaired_files):,} file(s) with no match in "
                    f"{self.entries[0].label}, such as {entry.unpaired_files[0]}. Their rows are left out."
                )
        return notes + (self._window_notes() if self.is_whole_text else [])

    def group_heading(self, entry: ComparedRun) -> str:
        """Returns the heading of a run's table of groups."""
        metric = METRIC_FORMATS[self.metric].label.capitalize()
        return f"{metric} by {self.by}: {entry.label} against {self.entries[0].label}"

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl compare --json` prints."""
        return {
            "baseline": self.entries[0].label,
            "documents": self.entries[0].totals.documents,
            "metric": self.metric,
            "note": None if self.same_tokenizer else _TOKENIZERS_DIFFER,
            "by": self.by,
            "runs": [entry.to_dict() for entry in self.entries],
        }

    def __repr__(self) -> str:
        baseline, *others = self.entries
        style = METRIC_FORMATS[self.metric]
        values = [f"{baseline.label!r} {style.number(getattr(baseline.totals, self.metric))}"]
        for entry in others[:4]:
            values.append(f"{entry.label!r} {style.number(entry.differences[self.metric].value, '+')}")
        if others[4:]:
            values.append(f"and {len(others[4:])} more")
        documents = counted(baseline.totals.documents, "document")
        return f"Comparison({self.metric} over {documents}: {', '.join(values)})"

    def _repr_html_(self) -> str:
        return pages.render("compare_notebook.html", comparison=self)

    def _window_notes(self) -> list[str]:
        """Says why a difference over one whole text has no interval."""
        baseline, *others = self.entries
        lacking = [entry.label for entry in self.entries if not entry.totals.windows]
        notes = [
            f"{label} holds no scores of single windows, so a difference with it has no interval. "
            "Score it again by the same protocol as the others, into a new folder."
            for label in lacking
        ]
        for entry in others:
            if baseline.label in lacking or entry.label in lacking:
                continue
            if not entry.same_windows:
                notes.append(
                    f"{entry.label} and {baseline.label} cut the text into different windows, which cannot "
                    "be paired, so their difference has no interval."
                )
            elif not entry.differences[self.metric].interval:
                notes.append(f"{entry.label} has no interval: {TOO_FEW_WINDOWS}.")
        return notes


def default_metric(totals: Totals) -> str:
    """Returns the metric that ranks the documents of a report, unless another is named."""
    return "cross_entropy" if totals.bytes is None else "bits_per_byte"


def _with_text_keys(quantiles: MetricQuantiles) -> dict[str, dict[str, float | None]]:
    return {metric: {str(level): row[level] for level in row} for metric, row in quantiles.items()}


def _summary(totals: Totals, differences: Differences) -> dict[str, Any]:
    return totals.to_dict() | {"differences": {name: value._asdict() for name, value in differences.items()}}


def _mean(values: list[Any]) -> float | None:
    """Divides before it adds, since a sum of word perplexities may overflow."""
    return math.fsum(value / len(values) for value in values) if values and None not in values else None
