"""`fastppl report`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..wording import HEADLINE_METRICS
from . import options
from .formatting import SHOWN_DOCUMENTS, document_cells, largest_groups, table
from .summary import aligned, overview
from .terminal import print_json

if TYPE_CHECKING:
    from ..analysis.report import Report

_METRIC_LABELS = [style.label for style in HEADLINE_METRICS.values()]


@click.command(short_help="Summarize a run, overall and by group.")
@click.argument("run")
@options.by
@options.html
@options.moved_inputs
@options.as_json
def report(run: str, by: str | None, html: Path | None, inputs: str | None, as_json: bool) -> None:
    """Show a run's metrics, their quantiles over documents, and its highest and lowest scoring documents.

    \b
        fastppl report run --by folder --html report.html

    RUN is a run folder from `fastppl score -o RUN`. If it is unfinished, the rows saved so far are used.
    """
    from ..analysis import pages
    from ..analysis.report import report
    from ..analysis.run import Run

    if html:
        pages.check_page_path(html)
    result = report(Run(run, inputs), by, charts=bool(html))
    if html:
        pages.write_report_page(result, html)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _sections(result: "Report") -> list[str]:
    sections = [_overview(result), _quantile_table(result)]
    if result.by:
        sections.append(_group_table(result))
    for title, documents in ("highest", result.highest), ("lowest", result.lowest):
        rows = [[f"{title} {result.ranked_by}", "id", "row", "tokens", *_METRIC_LABELS]]
        for document in documents[:SHOWN_DOCUMENTS]:
            rows.append([*document_cells(document), f"{document['tokens']:,}", *_metric_cells(document)])
        if documents:
            sections.append(table(rows, words=2))
    return sections


def _overview(result: "Report") -> str:
    rows = overview(result.totals, result.run.complete, result.run.settings)
    rows += [("failed file", str(failure)) for failure in result.run.failures]
    if not result.run.complete:
        rows.append(("incomplete", f"These are the rows saved so far: {result.run.why_incomplete}."))
    return aligned(rows)


def _quantile_table(result: "Report") -> str:
    from ..analysis.report import QUANTILES

    rows = [["by document", *(f"{level:.0%}" for level in QUANTILES)]]
    for metric, style in HEADLINE_METRICS.items():
        rows.append([style.label, *map(style.number, result.quantiles[metric])])
    return table(rows)


def _group_table(result: "Report") -> str:
    names, footnote = largest_groups({name: group.tokens for name, group in result.groups.items()})
    rows = [[str(result.by), "documents", "tokens", *_METRIC_LABELS, f"95% of {result.ranked_by}"]]
    for name in names:
        group = result.groups[name]
        metrics = _metric_cells(group.to_dict())
        interval = HEADLINE_METRICS[result.ranked_by].span(group.interval[result.ranked_by])
        rows.append([name, f"{group.documents:,}", f"{group.tokens:,}", *metrics, interval])
    rows.append(["macro average", "", "", *_metric_cells(result.macro_average), ""])
    return table(rows) + footnote


def _metric_cells(values: Mapping[str, Any]) -> list[str]:
    return [style.number(values[metric]) for metric, style in HEADLINE_METRICS.items()]
