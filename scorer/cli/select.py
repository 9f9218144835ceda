"""`fastppl select`."""

from typing import Any

import click

from . import options
from .formatting import largest_groups, table
from .terminal import print_json, printable

_BAND_OPTIONS = ("percentiles", "range", "buckets")


class _SelectCommand(click.Command):
    """Pairs each --metric with a band by their order, which click keeps only among one option's values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        values = {name: iter(ctx.params.pop(name) or ()) for name in _BAND_OPTIONS}
        ctx.params["bands"] = [(band.name, next(values[band.name])) for band in given if band.name in values]
        return rest


@click.command(cls=_SelectCommand, short_help="Filter a corpus by the scores in its run.")
@click.argument("run")
@click.option("-o", "--output", required=True, metavar="DIR", help="Copy into this folder.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="COLUMN",
    help="Filter by this numeric column of the run. Repeat it, each time with a band, to filter by several.",
)
@click.option(
    "--percentiles", multiple=True, metavar="LO:HI", help="Keep the documents between these percentiles."
)
@click.option("--range", multiple=True, metavar="LO:HI", help="Keep the documents between these values.")
@click.option(
    "--buckets",
    multiple=True,
    metavar="NAME=LO:HI,...",
    help="Write each of these bands of percentiles to DIR/NAME. A band leaves out its upper end, unless "
    "that is open.",
)
@options.by
@click.option(
    "--cutoffs-from", metavar="RUN", help="Take the percentiles from this run, which may be a sample."
)
@click.option("--minus", metavar="RUN", help="Subtract this run's score for the same record from the metric.")
@click.option(
    "--with-scores",
    is_flag=True,
    help="Add the scores to each record, as fastppl_tokens and so on. Without --metric, keep every record.",
)
@click.option("--skip-damaged", is_flag=True, help="Leave out the files that could not be read to their end.")
@options.moved_inputs
@options.as_json
def select(metrics: tuple[str, ...], bands: list[tuple[str, str]], as_json: bool, **keywords: Any) -> None:
    """Copy a run's input files in their own formats, keeping only the documents whose metric is in a band.

    \b
        fastppl select run -o middle --metric bits_per_byte --percentiles 10:90
        fastppl select run -o split --metric perplexity --buckets head=:30,middle=30:60,tail=60: --by lang

    RUN is a complete run folder from `fastppl score -o RUN`. Give each --metric a band, by --percentiles,
    --range or --buckets. Either end of a band may be left out, as in :30. With --by, each group has its own
    percentiles. DIR must be new or empty, but if the copying is interrupted, the same command resumes it.
    """
    if len(metrics) != len(bands):
        raise click.UsageError("Give each --metric one band: --percentiles, --range or --buckets.")
    paired: dict[str, Any] = {metric: {} for metric in metrics}
    for metric, (option, band) in zip(metrics, bands, strict=True):
        if option in paired[metric]:
            raise click.UsageError(f"--metric {printable(metric)} has --{option} twice. Give it once.")
        paired[metric][option] = band
    from ..analysis.selection.select import select

    result = select(metric=paired, **keywords)
    if as_json:
        print_json(result.to_dict())
        return
    names, footnote = largest_groups({name: counts.documents for name, counts in result.groups.items()})
    tables = "\n\n".join(table(rows, words) for rows, words in result.tables(names))
    click.echo(f"{tables}{footnote}\n\n" + printable("\n".join(result.notes)))
