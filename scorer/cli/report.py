"""`fastppl report`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..wording import HEADLINE_METRICS, METRIC_FORMATS
from . import options
from .formatting import SHOWN_DOCUMENTS, document_cells, largest_groups, table
from .summary import aligned, drift_rows, overview
from .terminal import print_json

if TYPE_CHECKING:
    from ..analysis.results import Report


@click.command(short_help="Summarize a run, overall and by group.")
@click.argument("run")
@options.by
@click.option(
    "--metric",
    metavar="METRIC",
    help="Rank the documents, and give the groups' quantiles and the page, in cross_entropy, perplexity or "
    "bits_per_byte, or in ifd or a column of --signals if the run has it.  "
    "[default: bits_per_byte if the run has it, else cross_entropy]",
)
@options.html
@options.moved_inputs
@options.as_json
def report(
    run: str, by: str | None, metric: str | None, html: Path | None, inputs: str | None, as_json: bool
) -> None:
    """Show a run's metrics, their quantiles over documents, and its highest and lowest scoring documents.

    \b
        fastppl report run --by folder --metric perplexity --html report.html

    RUN is a run folder from `fastppl score -o RUN`. If it is unfinished, the rows saved so far are used.
    """
    from ..analysis.report import report

    result = report(run, by=by, metric=metric, html=html, inputs=inputs)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _sections(result: "Report") -> list[str]:
    if result.run.settings["joined"]:  # Its one row would only repeat the figures.
        return [_overview(result)]
    sections = [_overview(result), _quantile_table(result)]
    if result.by:
        sections += _group_tables(result)
    metrics = list(result.quantiles)
    for title, documents in ("highest", result.highest), ("lowest", result.lowest):
        rows = [[f"{title} {result.ranked_by}", "id", "row", "tokens", *_labels(metrics)]]
        for document in documents[:SHOWN_DOCUMENTS]:
            rows.append([*document_cells(document), f"{document['tokens']:,}", *_cells(document, metrics)])
        if documents:
            sections.append(table(rows, words=2))
    return sections


def _overview(result: "Report") -> str:
    rows = overview(result.totals, result.run.complete, result.run.settings)
    rows += drift_rows(result.run.manifest.worst_drift)
    rows += [("failed file", str(failure)) for failure in result.run.failures]
    if not result.run.complete:
        rows.append(("incomplete", f"These are the rows saved so far: {result.run.why_incomplete}."))
    return aligned(rows)


def _quantile_table(result: "Report") -> str:
    rows = [_quantile_headings("by document")]
    for metric, quantiles in result.quantiles.items():
        style = METRIC_FORMATS[metric]
        rows.append([style.label, *map(style.number, quantiles.values())])
    return table(rows)


def _group_tables(result: "Report") -> list[str]:
    names, footnote = largest_groups({name: group.tokens for name, group in result.groups.items()})
    tables = [_pooled_table(result, names)]
    for metric in result.group_metrics:
        style = METRIC_FORMATS[metric]
        rows = [_quantile_headings(f"{style.label} by {result.by}")]
        rows += [[name, *map(style.number, result.group_quantiles[name][metric].values())] for name in names]
        tables.append(table(rows))
    return [text + footnote for text in tables]


def _pooled_table(result: "Report", names: list[str]) -> str:
    metric = result.pooled_metric
    rows = [[str(result.by), "documents", "tokens", *_labels(HEADLINE_METRICS), f"95% of {metric}"]]
    for name in names:
        group = result.groups[name]
        metrics = _cells(group.to_dict(), HEADLINE_METRICS)
        interval = HEADLINE_METRICS[metric].span(group.interval[metric])
        rows.append([name, f"{group.documents:,}", f"{group.tokens:,}", *metrics, interval])
    rows.append(["macro average", "", "", *_cells(result.macro_average, HEADLINE_METRICS), ""])
    return table(rows)


def _quantile_headings(title: str) -> list[str]:
    from ..analysis.results import QUANTILES

    return [title, *(f"{level:.0%}" for level in QUANTILES)]


def _labels(metrics: Iterable[str]) -> list[str]:
    return [METRIC_FORMATS[metric].label for metric in metrics]


def _cells(values: Mapping[str, Any], metrics: Iterable[str]) -> list[str]:
    return [METRIC_FORMATS[metric].number(values[metric]) for metric in metrics]
