"""`fastppl select`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .formatting import largest, number, table
from .terminal import print_json, printable

if TYPE_CHECKING:
    from ..analysis.select import Count, Selection


@click.command()
@click.argument("run")
@click.option(
    "-o", "--output", required=True, type=Path, metavar="DIR", help="A new folder for the records kept."
)
@click.option("--metric", required=True, metavar="COLUMN", help="Such as bits_per_byte or perplexity.")
@click.option(
    "--percentiles", metavar="LO:HI", help="Keep this band, from 0 to 100. Either end may be left out."
)
@click.option("--range", "values", metavar="LO:HI", help="Keep these values. Either end may be left out.")
@options.by
@click.option("--skip-damaged", is_flag=True, help="Leave out the files that could not be read to their end.")
@options.moved_inputs
@options.as_json
def select(
    run: str,
    output: Path,
    metric: str,
    percentiles: str | None,
    values: str | None,
    by: str | None,
    skip_damaged: bool,
    inputs: str | None,
    as_json: bool,
) -> None:
    """Copy the records whose figure is in a band, into files like the inputs.

    With --by, each group has percentiles of its own. The same command takes up an unfinished DIR.
    """
    if (percentiles is None) == (values is None):
        raise click.UsageError("Give either --percentiles or --range.")
    from .. import analysis

    band = analysis.Band.parse(percentiles or values or "", percentiles is not None)
    result = analysis.select(analysis.Run(run, inputs, skip_damaged), output, metric, band, by)
    if as_json:
        print_json(result.to_dict())
    else:
        held = f"{output} holds {result.overall.kept_tokens:,} tokens in {result.files:,} file(s)."
        held += "".join(f"\nLeft out as damaged: {name}" for name in result.skipped_files)
        click.echo(f"{_counts(result)}\n\n{printable(held)}")


def _counts(result: "Selection") -> str:
    names, rest = largest({name: each.documents for name, each in result.groups.items()})
    heads = f"{result.metric} from", "to", "documents", "kept", "dropped", "(empty)", "(failed)"
    rows = [[name, *_cells(result.groups[name])] for name in names]
    return table([[result.by or "", *heads], *rows, ["all", *_cells(result.overall)]]) + rest


def _cells(count: "Count") -> list[str]:
    amounts = count.documents, count.kept, count.dropped, count.empty, count.failed
    return [number(count.low, ".6g"), number(count.high, ".6g"), *(f"{each:,}" for each in amounts)]
