"""`fastppl report`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .formatting import DOCUMENTS, largest, place, table
from .summary import aligned, overview
from .terminal import print_json

if TYPE_CHECKING:
    from ..analysis import Report


@click.command()
@click.argument("run")
@options.by
@options.html
@options.moved_inputs
@options.as_json
def report(run: str, by: str | None, html: Path | None, inputs: str | None, as_json: bool) -> None:
    """Show a run's figures, their quantiles, and its extreme documents.

    RUN is a run folder, which may still be growing.
    """
    from .. import analysis
    from ..analysis import pages

    if html:
        pages.check_target(html)
    result = analysis.report(analysis.Run(run, inputs), by, charts=bool(html))
    if html:
        pages.report_page(result, html)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _sections(result: "Report") -> list[str]:
    sections = [_overview(result), _quantiles(result)]
    if result.by:
        sections.append(_groups(result))
    for title, documents in ("highest", result.highest), ("lowest", result.lowest):
        if documents:
            heads = [f"{title} {result.ranked_by}", "id", "row", "tokens", *_heads()]
            rows = [[*place(each), f"{each['tokens']:,}", *_cells(each)] for each in documents[:DOCUMENTS]]
            sections.append(table([heads, *rows], words=2))
    return sections


def _overview(result: "Report") -> str:
    run = result.run
    rows = overview(result.totals, run.complete, run.settings)
    rows += [("failed file", str(each)) for each in run.failures]
    if not run.complete:
        rows.append(("incomplete", f"These are the rows saved so far: {run.why_incomplete}."))
    return aligned(rows)


def _quantiles(result: "Report") -> str:
    from ..analysis.report import QUANTILES
    from ..wording import HEADLINE_METRICS

    rows = [
        [each.label, *map(each.number, result.quantiles[name])] for name, each in HEADLINE_METRICS.items()
    ]
    return table([["by document", *(f"{each:.0%}" for each in QUANTILES)], *rows])


def _groups(result: "Report") -> str:
    from ..wording import HEADLINE_METRICS

    names, rest = largest({name: each.tokens for name, each in result.groups.items()})
    rows = [[str(result.by), "documents", "tokens", *_heads(), f"95% of {result.ranked_by}"]]
    for name in names:
        group = result.groups[name]
        interval = HEADLINE_METRICS[result.ranked_by].span(group.interval[result.ranked_by])
        rows.append([name, f"{group.documents:,}", f"{group.tokens:,}", *_cells(group.to_dict()), interval])
    rows.append(["macro average", "", "", *_cells(result.macro_average), ""])
    return table(rows) + rest


def _heads() -> list[str]:
    from ..wording import HEADLINE_METRICS

    return [each.label for each in HEADLINE_METRICS.values()]


def _cells(figures: Mapping[str, Any]) -> list[str]:
    from ..wording import HEADLINE_METRICS

    return [each.number(figures[name]) for name, each in HEADLINE_METRICS.items()]
