"""Fills the templates. Jinja escapes every value, and the page's policy forbids scripts and requests."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...errors import OutputError
from ...metrics import Totals
from ...store import publish
from ..compare import Comparison
from ..report import QUANTILES, Report
from .axes import Axis
from .excerpts import excerpts

GROUPS = 60

_MARK = b'<meta name="generator" content="fastppl">'


def check_target(path: Path) -> None:
    """Only an earlier page of ours is replaced."""
    if os.path.lexists(path):
        with path.open("rb") as file:
            if _MARK not in file.read(400):
                raise OutputError(f"{path} already exists, and is not a page of fastppl's. Name a new file.")


def report_page(report: Report, path: Path) -> None:
    texts, trouble = excerpts(
        report.run, {(each["file"], each["row"]) for each in (*report.highest, *report.lowest)}
    )
    shown = _largest(report.groups, report.ranked_by)
    _write("report.html", path, report=report, shares=QUANTILES, shown=shown, texts=texts, trouble=trouble)


def comparison_page(comparison: Comparison, path: Path) -> None:
    baseline, *others = comparison.entries
    places = {(row["file"], row["row"]) for each in others for row in each.most_different}
    texts, trouble = excerpts(baseline.run, places)
    shown = _largest(baseline.groups, comparison.metric)
    _write("compare.html", path, comparison=comparison, shown=shown, texts=texts, trouble=trouble)


def _largest(groups: Mapping[str, Totals], metric: str) -> list[str]:
    """The names of the groups with the most tokens, in the order of their figures."""
    names = sorted((name for name in groups if groups[name].tokens), key=lambda name: -groups[name].tokens)
    return sorted(names[:GROUPS], key=lambda name: getattr(groups[name], metric))


def _number(value: float | None, style: str = ",.4f") -> str:
    return "n/a" if value is None else format(value, ".3g" if abs(value) >= 1e12 else style)


def _write(template: str, path: Path, **values: Any) -> None:
    loader = PackageLoader(__package__ or "", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals["Axis"], environment.filters["number"] = Axis, _number
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        staging.write_bytes(
            environment.get_template(template).render(values).encode(errors="backslashreplace")
        )
        publish(staging, path)
    finally:
        staging.unlink(missing_ok=True)
