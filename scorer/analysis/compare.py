"""Compares runs with a baseline, over the documents that are ok in all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..metrics import Totals
from ..store.single_file import SUFFIXES, SingleFile
from .compare_files import differing_settings, refuse_two_context_rules
from .compare_queries import Differences, JoinedRuns
from .database import open_database
from .run import Run, refuse_inside_run
from .statistics import Histogram

_TOKENIZERS_DIFFER = (
    "The tokenizers differ, so the same text is cut into different tokens. Cross-entropy and "
    "perplexity are per token and cannot be compared across them; bits per byte can."
)


@dataclass(frozen=True)
class ComparedRun:
    """One run's results in a comparison. For the baseline, all that is measured against it is empty."""

    label: str
    run: Run
    totals: Totals
    groups: dict[str, Totals]
    left_out: int  # This many of its rows are not ok, or not ok in another run.
    unpaired_files: list[str]  # These have rows, and no match among the baseline's files.
    same_tokenizer: bool
    differing_settings: dict[str, list[Any]]  # Each has the baseline's value, and then this run's.
    differences: Differences
    group_differences: dict[str, Differences]
    rank_correlation: float | None
    most_different: list[dict[str, Any]]
    scatter_points: list[tuple[float, float]]  # Only `charts` asks for these.

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints for this run."""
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


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    entries: list[ComparedRun]  # The baseline is the first.
    metric: str  # This one is shown first, and ranks the documents.
    same_tokenizer: bool
    by: str | None
    histograms: list[Histogram]  # With `charts`, there is one for each run.

    @property
    def further_metrics(self) -> list[str]:
        """The metrics that are worth showing beside `metric`."""
        return ["perplexity", "bits_per_byte"] if self.same_tokenizer else []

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
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        return {
            "baseline": self.entries[0].label,
            "documents": self.entries[0].totals.documents,
            "metric": self.metric,
            "note": None if self.same_tokenizer else _TOKENIZERS_DIFFER,
            "by": self.by,
            "runs": [entry.to_dict() for entry in self.entries],
        }


def compare(
    runs: Mapping[str, Run], by: str | None = None, output: Path | None = None, charts: bool = False
) -> Comparison:
    """Compares runs, given by label, with the first of them, overall and in groups by the column `by`.

    `output` is a new file for the joined rows. `charts` adds what only a page shows.
    """
    if output:
        _check_output(output)
    refuse_two_context_rules(runs.values())
    with open_database(*runs.values()) as db:
        joined = JoinedRuns(db, list(runs.values()), by, with_id=bool(output))
        entries = [_compare_run(joined, index, label, charts) for index, label in enumerate(runs)]
        if output:
            joined.write(output, list(runs))
        histograms = joined.histograms() if charts else []
    return Comparison(entries, joined.metric, all(joined.same_tokenizer), by, histograms)


def _check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"-o names a new file that ends in {', '.join(SUFFIXES)}.")
    refuse_inside_run(path)
    SingleFile.refuse_existing(path)


def _compare_run(joined: JoinedRuns, index: int, label: str, charts: bool) -> ComparedRun:
    run = joined.runs[index]
    is_other = index > 0
    return ComparedRun(
        label=label,
        run=run,
        totals=joined.totals[index],
        groups=joined.groups[index] if joined.by else {},
        left_out=sum(run.ledger.rows[name] for name in run.manifest.inputs) - joined.totals[index].documents,
        unpaired_files=sorted(run.ledger.rows.keys() - joined.paired_files[index].keys()),
        same_tokenizer=joined.same_tokenizer[index],
        differing_settings=differing_settings(joined.runs[0], run),
        differences=joined.differences(index, by_group=False)[""] if is_other else {},
        group_differences=joined.differences(index, by_group=True) if is_other and joined.by else {},
        rank_correlation=joined.rank_correlation(index) if is_other else None,
        most_different=joined.most_different(index) if is_other else [],
        scatter_points=joined.scatter_points(index) if is_other and charts else [],
    )


def _summary(totals: Totals, differences: Differences) -> dict[str, Any]:
    return totals.to_dict() | {"differences": {name: value._asdict() for name, value in differences.items()}}
