"""`fastppl export`."""

from dataclasses import asdict
from typing import Any

import click

from . import options
from .terminal import print_json, printable


@click.command()
@click.argument("model")
@click.argument("bundle")
@click.option("--precision", type=options.PRECISION, default="fp32", show_default=True)
@click.option(
    "--device", default="cpu", show_default=True, help="cpu, cuda or webgpu. It need not be at hand."
)
@click.option(
    "--window", type=click.IntRange(1), help="The longest to check an optimum export for.  [default: 2048]"
)
@options.source
@options.as_json
def export(model: str, bundle: str, as_json: bool, **others: Any) -> None:
    """Write a model as a bundle, a folder that needs no network.

    MODEL is a Hub id or a checkpoint or ONNX folder. BUNDLE is a new folder.
    """
    from .. import exporter
    from ..engine import Device

    others["device"] = Device.parse(others["device"], others["precision"]).kind
    written = exporter.export(model, bundle, **others)
    if as_json:
        print_json({"bundle": str(written.folder)} | asdict(written.manifest))
    else:
        size = sum(written.manifest.files.values()) / 1e6
        click.echo(printable(f"Wrote {bundle} ({size:,.0f} MB). Use it with: fastppl score {bundle} INPUT"))
