"""`fastppl status`."""

import click

from . import options
from .formatting import table
from .terminal import print_json, printable


@click.command(short_help="Show whether a run is going, and how far it has come.")
@click.argument("run")
@options.as_json
def status(run: str, as_json: bool) -> None:
    """Show whether a run is running, stopped or complete, the share that is done, and the time left.

    \b
        fastppl status run

    RUN is a run folder from `fastppl score -o RUN`, on this machine or on a shared disk. Nothing is written
    to it. The exit status is 0 in each of the three states.
    """
    from ..analysis.status import status

    result = status(run)
    if as_json:
        print_json(result.to_dict())
        return
    click.echo(table(result.table(), words=2))
    if result.why_incomplete:
        click.echo(printable(f"\nThe run is not complete: {result.why_incomplete}."))
