"""`fastppl export`."""

from dataclasses import asdict

import click

from . import options
from .terminal import print_json, printable


@click.command()
@click.argument("model")
@click.argument("bundle")
@click.option("--precision", type=options.PRECISION, default="fp32", show_default=True)
@options.revision
@options.as_json
def export(model: str, bundle: str, precision: str, revision: str | None, as_json: bool) -> None:
    """Write a model as a bundle, a folder that needs no network.

    MODEL is a Hub id or a checkpoint folder. BUNDLE is a new folder.
    """
    from .. import exporter

    written = exporter.export(model, bundle, revision=revision, precision=precision)
    if as_json:
        print_json({"bundle": str(written.folder)} | asdict(written.manifest))
    else:
        size = sum(written.manifest.files.values()) / 1e6
        click.echo(printable(f"Wrote {bundle} ({size:,.0f} MB). Use it with: fastppl score {bundle} INPUT"))
