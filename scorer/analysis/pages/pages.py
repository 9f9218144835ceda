"""Fills the templates. Jinja escapes every value, and the page's policy forbids scripts and requests."""

import heapq
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...errors import OutputError
from ...metrics import Totals
from ...store import publish
from ...wording import HEADLINE_METRICS
from ..compare import Comparison
from ..report import QUANTILES, Report
from ..run import refuse_inside_run
from .axes import Axis
from .excerpts import excerpts

_GROUPS = 60
_MARK = b'<meta name="generator" content="fastppl">'


class Estimate(NamedTuple):
    """A mark in a chart."""

    name: str
    value: float
    interval: list[float] | None


def check_target(path: Path) -> None:
    """Only an earlier page of ours is replaced."""
    refuse_inside_run(path)
    if os.path.lexists(path):
        with path.open("rb") as file:
            if _MARK not in file.read(400):
                raise OutputError(f"{path} already exists, and is not a page of fastppl's. Name a new file.")


def report_page(report: Report, path: Path) -> None:
    """`report` was made with `charts`."""
    metric = report.ranked_by
    groups = [
        Estimate(name, getattr(each, metric), each.interval[metric])
        for name, each in _largest(report.groups, metric)
    ]
    texts = excerpts(report.run, [*report.highest, *report.lowest])
    _write("report.html", path, report=report, shares=QUANTILES, groups=groups, excerpts=texts)


def comparison_page(comparison: Comparison, path: Path) -> None:
    """`comparison` was made with `charts`."""
    baseline, *others = comparison.entries
    metric = comparison.metric
    names = [name for name, _ in _largest(baseline.groups, metric)]
    groups = [[Estimate(name, *each.group_differences[name][metric]) for name in names] for each in others]
    texts = excerpts(baseline.run, [row for each in others for row in each.most_different])
    _write(
        "compare.html", path, comparison=comparison, trend=_trend(comparison), groups=groups, excerpts=texts
    )


def _trend(comparison: Comparison) -> list[Estimate]:
    """Each run's figure, with the paired interval of its difference laid around it."""
    baseline, *others = comparison.entries
    start = getattr(baseline.totals, comparison.metric)
    trend = [Estimate(baseline.label, start, None)]
    for each in others:
        value, interval = each.differences[comparison.metric]
        trend.append(Estimate(each.label, start + value, interval and [start + end for end in interval]))
    return trend


def _largest(groups: Mapping[str, Totals], metric: str) -> list[tuple[str, Totals]]:
    """The groups with the most tokens that have this figure, in its order."""
    scored = [(name, each) for name, each in groups.items() if getattr(each, metric) is not None]
    largest = heapq.nlargest(_GROUPS, scored, key=lambda group: group[1].tokens)
    return sorted(largest, key=lambda group: getattr(group[1], metric))


def _extent(estimates: Iterable[Estimate]) -> list[float]:
    return [value for each in estimates for value in (each.value, *(each.interval or ()))]


def _write(template: str, path: Path, **values: Any) -> None:
    loader = PackageLoader(__package__ or "", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals.update(Axis=Axis, HEADLINE_METRICS=HEADLINE_METRICS)
    environment.filters.update(number=format, extent=_extent)
    page = environment.get_template(template).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        staging.write_bytes(page.encode(errors="backslashreplace"))
        publish(staging, path)
    finally:
        staging.unlink(missing_ok=True)
