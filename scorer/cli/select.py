"""`fastppl select`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .formatting import largest_groups, number, table
from .terminal import print_json, printable

if TYPE_CHECKING:
    from ..analysis.selection.select import Selection


@click.command(short_help="Filter a corpus by the scores in its run.")
@click.argument("run")
@click.option("-o", "--output", required=True, type=Path, metavar="DIR", help="Copy into this folder.")
@click.option("--metric", required=True, metavar="COLUMN", help="Filter by this numeric column of the run.")
@click.option("--percentiles", metavar="LO:HI", help="Keep the documents between these percentiles.")
@click.option("--range", "value_range", metavar="LO:HI", help="Keep the documents between these values.")
@options.by
@click.option("--skip-damaged", is_flag=True, help="Leave out the files that could not be read to their end.")
@options.moved_inputs
@options.as_json
def select(
    run: str,
    output: Path,
    metric: str,
    percentiles: str | None,
    value_range: str | None,
    by: str | None,
    skip_damaged: bool,
    inputs: str | None,
    as_json: bool,
) -> None:
    """Copy a run's input files in their own formats, keeping only the documents whose metric is in a band.

    \b
        fastppl select run -o middle --metric bits_per_byte --percentiles 10:90

    RUN is a complete run folder from `fastppl score -o RUN`. Give the band by --percentiles or --range. Both
    ends belong to it, and either may be left out, as in :30. With --by, each group has its own percentiles.
    DIR must be new or empty, but if the copying is interrupted, the same command resumes it.
    """
    if (percentiles is None) == (value_range is None):
        raise click.UsageError("Give either --percentiles or --range.")
    from ..analysis.run import Run
    from ..analysis.selection.select import Band, select

    band = Band.parse(percentiles or value_range or "", in_percentiles=percentiles is not None)
    result = select(Run(run, inputs, skip_damaged), output, metric, band, by)
    if as_json:
        print_json(result.to_dict())
    else:
        written = f"{output} holds {result.overall.kept_tokens:,} tokens in {result.files:,} file(s)."
        written += "".join(f"\nLeft out as damaged: {name}" for name in result.skipped_files)
        click.echo(f"{_count_table(result)}\n\n{printable(written)}")


def _count_table(result: "Selection") -> str:
    names, footnote = largest_groups({name: counts.documents for name, counts in result.groups.items()})
    labels = "documents", "kept", "dropped", "(empty)", "(failed)"
    rows = [[result.by or "", f"{result.metric} from", "to", *labels]]
    groups = [(name, result.groups[name]) for name in names]
    for name, counts in [*groups, ("all", result.overall)]:
        amounts = counts.documents, counts.kept, counts.dropped, counts.empty, counts.failed
        cutoffs = number(counts.low, ".6g"), number(counts.high, ".6g")
        rows.append([name, *cutoffs, *(f"{amount:,}" for amount in amounts)])
    return table(rows) + footnote
