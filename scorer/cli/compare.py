"""`fastppl compare`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import escape_controls
from . import options
from .formatting import DOCUMENTS, largest, number, place, table
from .terminal import print_json, printable

if TYPE_CHECKING:
    from ..analysis import Comparison
    from ..analysis.compare import Entry
    from ..analysis.compare_queries import Difference
    from ..wording import MetricFormat

_CHANGE = "difference", "95%, paired"


@click.command()
@click.argument("runs", nargs=-1, metavar="[LABEL=]RUN [LABEL=]RUN...")
@options.by
@options.html
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    help="A new .parquet, .csv or .jsonl file for the joined rows.",
)
@options.moved_inputs
@options.as_json
def compare(
    runs: tuple[str, ...],
    by: str | None,
    html: Path | None,
    output: Path | None,
    inputs: str | None,
    as_json: bool,
) -> None:
    """Compare runs of the same text. The first is the baseline."""
    if len(runs) < 2:
        raise click.UsageError("Name two runs or more.")
    if html and output and os.path.realpath(html) == os.path.realpath(output):
        raise click.UsageError("-o and --html name the same file.")
    from .. import analysis
    from ..analysis import pages

    if html:
        pages.check_target(html)
    opened = {label: analysis.Run(path, inputs) for label, path in _labelled(runs).items()}
    result = analysis.compare(opened, by, output, charts=bool(html))
    if html:
        pages.comparison_page(result, html)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _labelled(arguments: tuple[str, ...]) -> dict[str, str]:
    """A run without a label goes by its folder's name, or by its path where that name is taken."""
    found: dict[str, str] = {}
    for argument in arguments:
        label, path = "", argument
        if "=" in argument and not Path(argument).is_dir():  # A folder may be named step=100.
            label, path = argument.split("=", 1)
        if not label:
            name = Path(os.path.realpath(path)).name
            label = path if name in found else name
        if label in found:
            raise click.UsageError(f"Two runs have the label {printable(label)}. Name them as LABEL=RUN.")
        found[label] = path
    return found


def _sections(result: "Comparison") -> list[str]:
    from ..wording import HEADLINE_METRICS

    baseline, *others = result.entries
    wording = HEADLINE_METRICS[result.metric]
    further = {name: HEADLINE_METRICS[name] for name in result.further_metrics}
    sections = [_runs(result, wording, further), _notes(result)]
    for each in others:
        if result.by:
            sections.append(_groups(result, each, wording))
        sections.append(_most_different(baseline, each, wording))
    return sections


def _runs(result: "Comparison", wording: "MetricFormat", further: dict[str, "MetricFormat"]) -> str:
    labels = [each.label for each in further.values()]
    rows = [["run", wording.label, *_CHANGE, *labels, "rank corr.", "left out"]]
    for entry in result.entries:
        rows.append(
            [
                entry.label,
                wording.number(getattr(entry.totals, result.metric)),
                *_change(entry.differences.get(result.metric), wording),
                *(each.number(getattr(entry.totals, name)) for name, each in further.items()),
                number(entry.rank_correlation, ".4f"),
                f"{entry.left_out:,}",
            ]
        )
    return table(rows)


def _notes(result: "Comparison") -> str:
    documents = result.entries[0].totals.documents
    notes = [f"Over the {documents:,} documents that are ok in all runs. Lower is better.", *result.notes]
    for entry in result.entries:
        if differing := [
            f"{key} {' -> '.join('unset' if each is None else str(each) for each in pair)}"
            for key, pair in entry.differing_settings.items()
        ]:
            notes.append(f"{entry.label} differs in: {'; '.join(differing)}")
    return "\n".join(map(escape_controls, notes))


def _groups(result: "Comparison", entry: "Entry", wording: "MetricFormat") -> str:
    baseline = result.entries[0]
    names, rest = largest({name: each.tokens for name, each in baseline.groups.items()})
    rows = [[str(result.by), "documents", baseline.label, entry.label, *_CHANGE]]
    for name in names:
        both = [wording.number(getattr(each.groups[name], result.metric)) for each in (baseline, entry)]
        change = _change(entry.group_differences[name].get(result.metric), wording)
        rows.append([name, f"{entry.groups[name].documents:,}", *both, *change])
    return table(rows) + rest


def _most_different(baseline: "Entry", entry: "Entry", wording: "MetricFormat") -> str:
    rows = [[f"most different in {wording.label}", "id", "row", baseline.label, entry.label]]
    for each in entry.most_different[:DOCUMENTS]:
        rows.append([*place(each), wording.number(each["baseline"]), wording.number(each["value"])])
    return table(rows, words=2)


def _change(difference: "Difference | None", wording: "MetricFormat") -> list[str]:
    if difference is None:
        return ["-", "-"]
    return [wording.number(difference.value, "+"), wording.span(difference.interval, "+")]
