"""`fastppl compare`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .tables import largest, number, span, table
from .terminal import print_json, printable

if TYPE_CHECKING:
    from ..analysis import Comparison
    from ..analysis.compare import Differences

_LABELS = {"cross_entropy": "cross-entropy", "bits_per_byte": "bits per byte"}
_EXTREMES = 5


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
    if html and output and html.resolve() == output.resolve():
        raise click.UsageError("-o and --html name the same file.")
    from .. import analysis
    from ..analysis import pages

    if html:
        pages.check_target(html)
    result = analysis.compare(
        {label: analysis.Run(path, inputs) for label, path in _labelled(runs).items()}, by, output
    )
    if html:
        pages.comparison_page(result, html)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _labelled(runs: tuple[str, ...]) -> dict[str, str]:
    """A folder's own name may hold an equals sign, as step=100 does."""
    found = {}
    for each in runs:
        label, _, path = each.partition("=") if "=" in each and not Path(each).is_dir() else ("", "", each)
        label = label or Path(path).resolve().name
        label = path if label in found and label == Path(path).resolve().name else label
        if label in found:
            raise click.UsageError(f"Two runs have the label {printable(label)}. Name them as LABEL=RUN.")
        found[label] = path
    return found


def _sections(result: "Comparison") -> list[str]:
    (baseline, *others), metric, label = result.entries, result.metric, _LABELS[result.metric]

    def change(differences: "Differences") -> tuple[str, str]:
        found = differences.get(metric)
        return (number(found.value, "+.4f"), span(found.interval, "+.4f")) if found else ("-", "-")

    further = {} if result.note else {"perplexity": ",.2f", "bits_per_byte": ",.4f"}
    rows = [
        (
            "run",
            label,
            "difference",
            "95%, paired",
            *(_LABELS.get(x, x) for x in further),
            "rank corr.",
            "left out",
        )
    ]
    for each in result.entries:
        figures = (number(getattr(each.totals, name), style) for name, style in further.items())
        own = number(getattr(each.totals, metric))
        rows.append(
            (
                each.label,
                own,
                *change(each.differences),
                *figures,
                number(each.rank_correlation),
                f"{each.left_out:,}",
            )
        )
    notes = [
        f"Over the {baseline.totals.documents:,} documents that are ok in all runs. Lower is better.",
        result.note,
    ]
    notes += [f"{each.label} is not complete." for each in result.entries if not each.run.complete]
    for each in others:
        differing = "; ".join(f"{key} {a} -> {b}" for key, (a, b) in each.settings.items())
        notes.append(f"{each.label} differs in: {differing}".replace("\n", "\\n") if differing else None)
    sections = [table(rows), printable("\n".join(filter(None, notes)))]
    names, rest = largest({name: each.tokens for name, each in baseline.groups.items()})
    for each in others:
        if names:
            rows = [(str(result.by), "documents", baseline.label, each.label, "difference", "95%, paired")]
            for name in names:
                both = (number(getattr(x.groups[name], metric)) for x in (baseline, each))
                rows.append(
                    (name, f"{each.groups[name].documents:,}", *both, *change(each.group_differences[name]))
                )
            sections.append(table(rows) + rest)
        rows = [(f"most different in {label}", "id", "row", baseline.label, each.label)]
        rows += [
            (x["file"], x["id"] or "", str(x["row"]), number(x["baseline"]), number(x["value"]))
            for x in each.most_different[:_EXTREMES]
        ]
        sections.append(table(rows, words=2))
    return sections
