"""Fills the templates. Jinja escapes every value, and the page's policy forbids scripts and requests."""

import heapq
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...errors import OutputError
from ...metrics import Totals
from ...store.atomic import write_atomically
from ...wording import HEADLINE_METRICS
from ..compare import Comparison
from ..report import QUANTILES, Report
from ..run import refuse_inside_run
from ..trainings import find_trainings
from .axes import Axis
from .excerpts import read_excerpts

_MAX_GROUPS = 60
_GENERATOR_TAG = b'<meta name="generator" content="fastppl">'


class Estimate(NamedTuple):
    """A named point in a chart, with its error bar."""

    name: str
    value: float
    interval: list[float] | None


def check_page_path(path: Path) -> None:
    """Raises an error if a page may not be written to `path`. It replaces only another page of fastppl's."""
    refuse_inside_run(path)
    if os.path.lexists(path):
        with path.open("rb") as file:
            if _GENERATOR_TAG not in file.read(400):
                raise OutputError(f"{path} already exists, and is not a page of fastppl's. Name a new file.")


def write_report_page(report: Report, path: Path) -> None:
    """Writes the page of a report that was made with `charts`."""
    metric = report.ranked_by
    largest = _largest_groups(report.groups, metric).items()
    groups = [Estimate(name, getattr(totals, metric), totals.interval[metric]) for name, totals in largest]
    excerpts = read_excerpts(report.run, [*report.highest, *report.lowest])
    _render("report.html", path, report=report, levels=QUANTILES, groups=groups, excerpts=excerpts)


def write_comparison_page(comparison: Comparison, path: Path) -> None:
    """Writes the page of a comparison that was made with `charts`."""
    baseline, *others = comparison.entries
    metric = comparison.metric
    names = _largest_groups(baseline.groups, metric)
    groups = [[Estimate(name, *entry.group_differences[name][metric]) for name in names] for entry in others]
    excerpts = read_excerpts(baseline.run, [row for entry in others for row in entry.most_different])
    trainings = find_trainings({entry.label: entry.run for entry in comparison.entries})
    in_trainings = {label for training in trainings for label in training.steps}
    unrelated = [entry for entry in others if entry.label not in in_trainings]
    _render(
        "compare.html",
        path,
        comparison=comparison,
        trainings=trainings,
        levels=_levels(comparison),
        differences=[Estimate(entry.label, *entry.differences[metric]) for entry in unrelated],
        groups=groups,
        excerpts=excerpts,
    )


def _levels(comparison: Comparison) -> dict[str, Estimate]:
    """Returns each run's metric by its label, with the paired interval of its difference laid around it."""
    baseline, *others = comparison.entries
    start = getattr(baseline.totals, comparison.metric)
    levels = {baseline.label: Estimate(baseline.label, start, None)}
    for entry in others:
        value, interval = entry.differences[comparison.metric].map(lambda change: start + change)
        levels[entry.label] = Estimate(entry.label, value, interval)
    return levels


def _largest_groups(groups: Mapping[str, Totals], metric: str) -> dict[str, Totals]:
    """Returns the groups with the most tokens among those that have this metric, sorted by the metric."""
    scored = [(name, totals) for name, totals in groups.items() if getattr(totals, metric) is not None]
    largest = heapq.nlargest(_MAX_GROUPS, scored, key=lambda group: group[1].tokens)
    return dict(sorted(largest, key=lambda group: getattr(group[1], metric)))


def _extent(estimates: Iterable[Estimate]) -> list[float]:
    """Returns all the values that an axis for these estimates must span."""
    return [value for estimate in estimates for value in (estimate.value, *(estimate.interval or ()))]


def _render(template: str, path: Path, **values: Any) -> None:
    loader = PackageLoader(__package__ or "", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals.update(Axis=Axis, HEADLINE_METRICS=HEADLINE_METRICS)
    environment.filters.update(number=format, extent=_extent)
    page = environment.get_template(template).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    write_atomically(path, page.encode(errors="backslashreplace"), staging)
