"""Fills the templates. Jinja escapes every value, and a page's policy forbids scripts and requests."""

import heapq
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...errors import OutputError
from ...metrics import Totals
from ...store.atomic import write_atomically
from ...wording import HEADLINE_METRICS, METRIC_FORMATS, counted, describe_drift, why_no_window_interval
from ..run import refuse_inside_run
from .axes import Axis, PerplexityAxis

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
    if os.path.lexists(path) and not _is_page(path):
        raise OutputError(f"{path} already exists, and is not a page of fastppl's. Name a new file.")


def render(template: str, **values: Any) -> str:
    """Returns the HTML of a template, filled with these values."""
    return _environment().get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Writes a template, filled with these values, to a path that `check_page_path` has passed."""
    page = render(template, **values).encode(errors="backslashreplace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page, path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial"))
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error}.") from None


def shown_groups(groups: Mapping[str, Totals], values: Mapping[str, float | None]) -> list[str]:
    """Returns the groups with the most tokens among those that have a value, in the order of their values."""
    known = {name: value for name, value in values.items() if value is not None}
    return sorted(
        heapq.nlargest(_MAX_GROUPS, known, key=lambda name: groups[name].tokens), key=known.__getitem__
    )


def _is_page(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _GENERATOR_TAG in file.read(400)
    except OSError:
        return False


def _pooled_groups(groups: Mapping[str, Totals], metric: str) -> list[str]:
    """Returns the groups to show, in the order of a pooled metric."""
    return shown_groups(groups, {name: getattr(totals, metric) for name, totals in groups.items()})


def _extent(estimates: Iterable[Estimate]) -> list[float]:
    """Returns all the values that an axis for these estimates must span."""
    return [value for estimate in estimates for value in (estimate.value, *(estimate.interval or ()))]


@cache
def _environment() -> Environment:
    loader = PackageLoader(__package__ or "", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.add_extension("jinja2.ext.do")
    environment.globals.update(Axis=Axis, PerplexityAxis=PerplexityAxis, Estimate=Estimate)
    environment.globals.update(HEADLINE_METRICS=HEADLINE_METRICS, FORMATS=METRIC_FORMATS, counted=counted)
    environment.globals.update(describe_drift=describe_drift, why_no_window_interval=why_no_window_interval)
    environment.filters.update(number=format, extent=_extent, pooled_groups=_pooled_groups)
    return environment
