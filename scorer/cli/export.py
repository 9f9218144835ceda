"""`fastppl export`."""

from dataclasses import asdict

import click

from .terminal import print_json, printable


@click.command()
@click.argument("model")
@click.argument("bundle")
@click.option("--revision", help="The Hub model's branch, tag or commit.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def export(model: str, bundle: str, revision: str | None, as_json: bool) -> None:
    """Write a model as a bundle, a folder that needs no network.

    MODEL is a Hub id or a checkpoint folder. BUNDLE is a new folder.
    """
    from .. import exporter

    written = exporter.export(model, bundle, revision=revision)
    if as_json:
        print_json({"bundle": str(written.folder)} | asdict(written.manifest))
    else:
        size = sum(written.manifest.files.values()) / 1e6
        click.echo(printable(f"Wrote {bundle} ({size:,.0f} MB). Use it with: fastppl score {bundle} INPUT"))
