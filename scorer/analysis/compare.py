"""Runs against a baseline, over the documents that are ok in all."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import InputError, UsageError
from ..metrics import LN2, METRICS, UNITS, Totals
from ..store import SUFFIXES, SingleFile, is_run_folder
from . import figures
from .figures import ALL, Histogram, by_document
from .pairing import different_text, differing_settings, file_names
from .report import EXTREMES
from .runs import Run
from .workspace import ROW_BITS, Workspace, workspace

_POINTS = 1500


class Difference(NamedTuple):
    value: float
    interval: list[float] | None


Differences = dict[str, Difference]  # by metric


@dataclass(frozen=True)
class Entry:
    """The baseline has no differences."""

    label: str
    run: Run
    left_out: int  # of its rows: not ok, or not ok in another run
    totals: Totals
    groups: dict[str, Totals]
    histogram: Histogram
    same_tokenizer: bool
    settings: dict[str, list[Any]]  # that differ: the baseline's, and its own
    differences: Differences
    group_differences: dict[str, Differences]
    rank_correlation: float | None
    most_different: list[dict[str, Any]]
    points: list[tuple[float, float]]  # the baseline's figure and its own, of some documents

    def to_dict(self) -> dict[str, Any]:
        def summary(totals: Totals, differences: Differences) -> dict[str, Any]:
            return totals.to_dict() | {
                "differences": {name: each._asdict() for name, each in differences.items()}
            }

        groups = {x: summary(each, self.group_differences.get(x, {})) for x, each in self.groups.items()}
        return {
            "label": self.label,
            "run": self.run.path,
            **summary(self.totals, self.differences),
            "complete": self.run.complete,
            **{name: getattr(self, name) for name in ("left_out", "same_tokenizer", "rank_correlation")},
            "differing_settings": self.settings,
            "most_different": self.most_different,
            **({"groups": groups} if groups else {}),
            "settings": self.run.settings,
        }


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]
    metric: str  # that leads, and that documents are ranked by
    by: str | None

    @property
    def note(self) -> str | None:
        if all(each.same_tokenizer for each in self.entries):
            return None
        return (
            "The tokenizers differ, so the same text is cut into different tokens. Cross-entropy and "
            "perplexity are per token and cannot be compared across them; bits per byte can."
        )

    def to_dict(self) -> dict[str, Any]:
        first, runs = self.entries[0], [each.to_dict() for each in self.entries]
        head = {"baseline": first.label, "documents": first.totals.documents, "metric": self.metric}
        return head | {"note": self.note, "by": self.by, "runs": runs}


def compare(runs: Mapping[str, Run], by: str | None = None, output: Path | None = None) -> Comparison:
    """`runs` are by label, the baseline first. `output` is a new file for the joined rows."""
    if output:
        if output.suffix.lower() not in SUFFIXES:
            raise UsageError(f"-o names a new file that ends in {', '.join(SUFFIXES)}.")
        if is_run_folder(output.parent):
            raise UsageError("-o would put a file of other columns into a run folder. Name one outside it.")
        SingleFile.refuse_existing(output)
    baseline = next(iter(runs.values()))
    alike = [
        each.settings["tokenizer_fingerprint"] == baseline.settings["tokenizer_fingerprint"]
        for each in runs.values()
    ]
    names = [file_names(baseline, each) for each in runs.values()]
    with workspace(name for each in runs.values() for name in each.manifest.inputs) as space:
        counts = _join(space, list(runs.values()), names, by, with_id=bool(output))
        groups = [figures.totals(space, "joined", "grp", str(at)) for at in range(len(runs))]
        totals = [sum(each.values(), Totals()) for each in groups]
        if not totals[0].documents:
            raise InputError("No document is ok in all the runs.")
        has_bytes = all(each.bytes is not None for each in totals)
        if not has_bytes and not all(alike):
            raise InputError(
                "The tokenizers differ, so only bits per byte can be compared, and a run leaves tokens "
                "unscored, so it has none. Score with the default protocol and start token."
            )
        metric = "cross_entropy" if all(alike) else "bits_per_byte"
        values = [by_document(metric, str(at)) for at in range(len(runs))]
        ends = [
            space.ask(f"select approx_quantile({each}, [0.01, 0.99]) from joined")[0][0] for each in values
        ]
        low, high = min(each[0] for each in ends), max(each[1] for each in ends)
        entries = []
        for at, (label, run) in enumerate(runs.items()):
            histogram = figures.histogram(space, "joined", values[at], low, high)
            own = (
                totals[at],
                groups[at] if by else {},
                histogram,
                alike[at],
                differing_settings(baseline, run),
            )
            entry = Entry(label, run, counts[at] - totals[0].documents, *own, {}, {}, None, [], [])
            metrics = ["cross_entropy"] * alike[at] + ["bits_per_byte"] * has_bytes
            if at:
                entry = replace(
                    entry,
                    differences=_differences(space, at, metrics, ALL, {"": totals[0]}, {"": totals[at]})[""],
                    group_differences=_differences(space, at, metrics, "grp", groups[0], groups[at])
                    if by
                    else {},
                    rank_correlation=figures.rank_correlation(space, "joined", values[0], values[at]),
                    most_different=_most_different(space, baseline, values[0], values[at]),
                    points=space.ask(
                        f"select {values[0]}, {values[at]} from joined order by hash(key) limit {_POINTS}"
                    ),
                )
            entries.append(entry)
        if output:
            _write(space, entries, by, output)
    return Comparison(entries, metric, by)


def _join(
    space: Workspace, runs: list[Run], names: list[dict[str, str]], by: str | None, with_id: bool
) -> list[int]:
    """Makes the table `joined`, where a run's columns end in its number. Returns each run's row count."""
    counts = []
    for at, run in enumerate(runs):
        space.load("scores", run, None if at else by, {"id": "id"} if with_id and not at else {}, names[at])
        counts.append(space.ask("select count(*) from scores")[0][0])
        own = ", ".join(f"s.{name} as {name}{at}" for name in ("nll", *UNITS))
        earlier = "j.*" if at else "key, grp" + ", id" * with_id
        space.ask(
            f"""create or replace table joined as select {earlier}, {own}
            from scores s {"join joined j using (key)" if at else ""}
            where s.status = 'ok'; drop table scores"""
        )
        # A context's last whitespace counts as text.
        if at and run.settings["context"] == runs[0].settings["context"]:
            unlike = f"bytes0 != bytes{at} or chars0 != chars{at}"
            if (key := space.ask(f"select min(key) from joined where {unlike}")[0][0]) is not None:
                raise different_text(runs[0], run, "{} row {} differs in length".format(*space.place(key)))
    return counts


def _differences(
    space: Workspace,
    at: int,
    metrics: list[str],
    grp: str,
    before: Mapping[str, Totals],
    after: Mapping[str, Totals],
) -> dict[str, Differences]:
    """By group. A document's errors in the two ratios mostly cancel, which makes a paired interval narrow."""
    found: dict[str, Differences] = {group: {} for group in before}
    for metric in metrics:
        unit, scale = METRICS[metric]
        sums = ", ".join(
            f"fsum(nll{x}) / sum({unit}{x}) as ratio{x}, sum({unit}{x}) as size{x}" for x in (0, at)
        )
        errors = (f"(nll{x} - ratio{x} * {unit}{x}) / size{x}" for x in (0, at))
        for group, squares in space.ask(
            f"""select g, fsum(pow({" - ".join(errors)}, 2))
            from joined join (select {grp} as g, {sums} from joined group by 1) on g = {grp} group by g"""
        ):
            value = getattr(after[group], metric) - getattr(before[group], metric)
            margin = before[group].sizes[unit].margin(squares / (LN2**2 if scale == "bits" else 1))
            interval = None if margin is None else [value - margin, value + margin]
            found[group][metric] = Difference(value, interval)
            if metric == "cross_entropy" and value + (margin or 0) < 700:
                found[group]["perplexity_ratio"] = Difference(
                    figures.exp(value), interval and list(map(figures.exp, interval))
                )
    return found


def _most_different(space: Workspace, baseline: Run, first: str, second: str) -> list[dict[str, Any]]:
    found = space.ask(
        f"select key, {first} as a, {second} as b from joined order by abs(b - a) desc, key limit {EXTREMES}"
    )
    rows = baseline.rows((space.place(key) for key, _, _ in found), ["id", "bytes"])
    return [rows[space.place(key)] | {"baseline": a, "value": b, "difference": b - a} for key, a, b in found]


def _write(space: Workspace, entries: list[Entry], by: str | None, path: Path) -> None:
    columns = {"id": "id"} | ({"group": "grp"} if by else {})
    for at, entry in enumerate(entries):
        own = {name: f"{name}{at}" for name in ("tokens", "bytes", "nll")}
        for metric in ("cross_entropy", "bits_per_byte"):
            own[metric] = by_document(metric, str(at))
            if metric in entry.differences:
                own[f"{metric}_difference"] = f"{own[metric]} - {by_document(metric, '0')}"
        columns |= {f"{entry.label}.{name}": value for name, value in own.items()}

    def tables() -> Iterator[pa.Table]:
        files = pa.array(space.files)
        for batch in space.stream(f"select key, {', '.join(columns.values())} from joined order by key"):
            keys = batch[0].to_numpy()
            places = files.take(keys >> ROW_BITS), keys & (1 << ROW_BITS) - 1
            yield pa.table([*places, *batch.columns[1:]], ["file", "row", *columns])

    first = next(rest := tables())
    with closing(SingleFile(path, first.schema)) as file:
        file.add(first)
        for table in rest:
            file.add(table)
        file.finish()
