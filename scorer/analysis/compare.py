"""Runs against a baseline, over the documents that are ok in all."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, UsageError
from ..metrics import Totals
from ..store import SUFFIXES, SingleFile
from .compare_files import differing_settings, refuse_two_context_rules, rule_notes
from .compare_queries import Differences, Joined
from .database import workspace
from .run import Run, refuse_inside_run
from .statistics import Histogram

_TOKENIZERS_DIFFER = (
    "The tokenizers differ, so the same text is cut into different tokens. Cross-entropy and "
    "perplexity are per token and cannot be compared across them; bits per byte can."
)


@dataclass(frozen=True)
class Entry:
    """A run in a comparison. The baseline has no differences."""

    label: str
    run: Run
    totals: Totals
    groups: dict[str, Totals]
    left_out: int  # of its rows: not ok, or not ok in another run
    unpaired_files: list[str]  # that have rows, and no match among the baseline's
    same_tokenizer: bool
    differing_settings: dict[str, list[Any]]  # the baseline's value, and its own
    differences: Differences
    group_differences: dict[str, Differences]
    rank_correlation: float | None
    most_different: list[dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        found = {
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
            found["groups"] = {
                name: _summary(each, self.group_differences.get(name, {}))
                for name, each in self.groups.items()
            }
        return found | {"settings": self.run.settings}


@dataclass(frozen=True)
class Charts:
    histograms: list[Histogram]  # of each run
    points: list[list[tuple[float, float]]]  # of each run after the baseline


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]  # the baseline first
    metric: str  # that leads, and that documents are ranked by
    by: str | None
    charts: Charts | None

    @property
    def same_tokenizer(self) -> bool:
        return all(each.same_tokenizer for each in self.entries)

    @property
    def further_metrics(self) -> list[str]:
        """Those worth showing beside the leading one."""
        return ["perplexity", "bits_per_byte"] if self.same_tokenizer else []

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures must know."""
        notes = [] if self.same_tokenizer else [_TOKENIZERS_DIFFER]
        notes += rule_notes({entry.label: entry.run for entry in self.entries})
        sized = [entry.totals for entry in self.entries if entry.totals.bytes is not None]
        if sized and sized[0].without_bytes:
            notes.append(
                f"Bits per byte leaves out {sized[0].without_bytes:,} document(s) in every run, because "
                "some run has unknown or unscored tokens in them."
            )
        for each in self.entries:
            if not each.run.complete:
                notes.append(f"{each.label} is not complete: {each.run.why_incomplete}.")
            if files := each.unpaired_files:
                notes.append(
                    f"{each.label} has {len(files):,} file(s) with no match in {self.entries[0].label}, "
                    f"such as {files[0]}. Their rows are left out."
                )
        return notes

    def to_dict(self) -> dict[str, Any]:
        return {
            "baseline": self.entries[0].label,
            "documents": self.entries[0].totals.documents,
            "metric": self.metric,
            "note": None if self.same_tokenizer else _TOKENIZERS_DIFFER,
            "by": self.by,
            "runs": [each.to_dict() for each in self.entries],
        }


def compare(
    runs: Mapping[str, Run], by: str | None = None, output: Path | None = None, charts: bool = False
) -> Comparison:
    """`runs` are by label, the baseline first. `output` is a new file for the joined rows.

    `charts` adds what only a page shows.
    """
    if output:
        _check_output(output)
    refuse_two_context_rules(list(runs.values()))
    with workspace(name for each in runs.values() for name in each.manifest.inputs) as space:
        joined = Joined(space, list(runs.values()), by, with_id=bool(output))
        metric = _leading_metric(joined)
        entries = [_entry(joined, at, label, metric, by) for at, label in enumerate(runs)]
        if output:
            joined.write(output, list(runs))
        return Comparison(entries, metric, by, _charts(joined, metric) if charts else None)


def _check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"-o names a new file that ends in {', '.join(SUFFIXES)}.")
    refuse_inside_run(path)
    SingleFile.refuse_existing(path)


def _leading_metric(joined: Joined) -> str:
    for metric in joined.metrics(0):
        if all(metric in joined.metrics(at) for at in range(len(joined.runs))):
            return metric
    raise InputError(
        "The tokenizers differ, so only bits per byte can be compared, and no document has that in every "
        "run: its tokens are unscored, or unknown to a tokenizer. Score with the default protocol and start "
        "token, and with models that know the text's script."
    )


def _entry(joined: Joined, at: int, label: str, metric: str, by: str | None) -> Entry:
    run = joined.runs[at]
    return Entry(
        label=label,
        run=run,
        totals=joined.totals[at],
        groups=joined.groups[at] if by else {},
        left_out=joined.row_counts[at] - joined.totals[at].documents,
        unpaired_files=sorted(run.parts.ledger.rows.keys() - joined.paired[at].keys()),
        same_tokenizer=joined.same_tokenizer(at),
        differing_settings=differing_settings(joined.runs[0], run),
        differences=joined.differences(at) if at else {},
        group_differences=joined.group_differences(at) if at and by else {},
        rank_correlation=joined.rank_correlation(at, metric) if at else None,
        most_different=joined.most_different(at, metric) if at else [],
    )


def _charts(joined: Joined, metric: str) -> Charts:
    points = [joined.points(at, metric) for at in range(1, len(joined.runs))]
    return Charts(joined.histograms(metric), points)


def _summary(totals: Totals, differences: Differences) -> dict[str, Any]:
    return totals.to_dict() | {"differences": {name: each._asdict() for name, each in differences.items()}}
