"""`fastppl compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import escape_controls
from ..wording import HEADLINE_METRICS, MetricFormat
from . import options
from .formatting import SHOWN_DOCUMENTS, document_cells, largest_groups, number, table
from .terminal import print_json

if TYPE_CHECKING:
    from ..analysis.compare_queries import Difference
    from ..analysis.results import ComparedRun, Comparison

_DIFFERENCE_LABELS = "difference", "95%, paired"


@click.command(short_help="Compare runs of the same text with a baseline.")
@click.argument("runs", nargs=-1, metavar="[LABEL=]RUN [LABEL=]RUN...")
@options.by
@options.html
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    help="Write each compared document's scores in all the runs to a new .csv, .jsonl or .parquet file.",
)
@options.moved_inputs
@options.as_json
def compare(
    runs: Sequence[str],
    by: str | None,
    html: Path | None,
    output: Path | None,
    inputs: str | None,
    as_json: bool,
) -> None:
    """Show how runs of the same text differ from the first of them, with paired 95% intervals.

    \b
        fastppl compare fp32=run int8=run-int8 --by folder

    Each RUN is a run folder from `fastppl score -o RUN`, and is shown by its LABEL or its folder's name.
    Only the documents that every run has scored are compared: by cross-entropy, or by bits per byte if the
    tokenizers differ. For numbered checkpoints of one training, --html draws the trend over their steps.
    """
    from ..analysis.compare import compare

    result = compare(runs, by=by, html=html, output=output, inputs=inputs)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _sections(result: "Comparison") -> list[str]:
    baseline, *others = result.entries
    style = HEADLINE_METRICS[result.metric]
    sections = [_run_table(result, style), _notes(result)]
    if result.is_whole_text:  # Its one row would only repeat the figures.
        return sections
    for entry in others:
        if result.by:
            sections.append(_group_table(result, entry, style))
        sections.append(_most_different_table(baseline, entry, style))
    return sections


def _run_table(result: "Comparison", style: MetricFormat) -> str:
    labels = [HEADLINE_METRICS[metric].label for metric in result.further_metrics]
    rows = [["run", style.label, *_DIFFERENCE_LABELS, *labels, "rank corr.", "left out"]]
    for entry in result.entries:
        row = [entry.label, style.number(getattr(entry.totals, result.metric))]
        row += _difference_cells(entry.differences.get(result.metric), style)
        row += [HEADLINE_METRICS[name].number(getattr(entry.totals, name)) for name in result.further_metrics]
        rows.append([*row, number(entry.rank_correlation, ".4f"), f"{entry.left_out:,}"])
    return table(rows)


def _notes(result: "Comparison") -> str:
    notes = [f"{result.scope} Lower is better.", *result.notes]
    for entry in result.entries:
        changes = [
            f"{name} {' -> '.join('unset' if value is None else str(value) for value in pair)}"
            for name, pair in entry.differing_settings.items()
        ]
        if changes:
            notes.append(f"{entry.label} differs in: {'; '.join(changes)}")
    return "\n".join(map(escape_controls, notes))


def _group_table(result: "Comparison", entry: "ComparedRun", style: MetricFormat) -> str:
    baseline = result.entries[0]
    names, footnote = largest_groups({name: group.tokens for name, group in baseline.groups.items()})
    rows = [[str(result.by), "documents", baseline.label, entry.label, *_DIFFERENCE_LABELS]]
    for name in names:
        values = [style.number(getattr(run.groups[name], result.metric)) for run in (baseline, entry)]
        difference = _difference_cells(entry.group_differences[name].get(result.metric), style)
        rows.append([name, f"{entry.groups[name].documents:,}", *values, *difference])
    return f"{escape_controls(result.group_heading(entry))}\n{table(rows)}{footnote}"


def _most_different_table(baseline: "ComparedRun", entry: "ComparedRun", style: MetricFormat) -> str:
    rows = [[f"most different in {style.label}", "id", "row", baseline.label, entry.label]]
    for row in entry.most_different[:SHOWN_DOCUMENTS]:
        rows.append([*document_cells(row), style.number(row["baseline"]), style.number(row["value"])])
    return table(rows, words=2)


def _difference_cells(difference: "Difference | None", style: MetricFormat) -> list[str]:
    if difference is None:
        return ["-", "-"]
    return [style.number(difference.value, "+"), style.span(difference.interval, "+")]
