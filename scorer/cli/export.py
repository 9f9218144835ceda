"""`fastppl export`."""

from dataclasses import asdict
from typing import Any

import click

from . import options
from .terminal import print_json, printable


@click.command(short_help="Export a model as a bundle, to score with it offline.")
@click.argument("model")
@click.argument("bundle")
@click.option(
    "--precision",
    type=options.choice("precision"),
    default="fp32",
    show_default=True,
    help="Export at this precision. int8 is for a CPU, and fp16 for a GPU. Every bundle also runs in fp32.",
)
@click.option(
    "--device",
    metavar="DEVICE",
    default="cpu",
    show_default=True,
    help="Export for cpu, cuda or webgpu. This machine does not need to have that device.",
)
@click.option(
    "--window",
    type=click.IntRange(1),
    metavar="N",
    help="Check a model of no native family on windows of up to this many tokens. Its bundle refuses "
    "longer ones.  [default: 2048]",
)
@options.from_declarations(["revision", "tokenizer", "chat_template", "trust_remote_code"])
@options.as_json
def export(model: str, bundle: str, precision: str, device: str, as_json: bool, **keywords: Any) -> None:
    """Export a model as a bundle: a folder that `fastppl score` takes as MODEL, and that needs no network.

    \b
        fastppl export openai-community/gpt2 gpt2-int8 --precision int8

    MODEL is a Hugging Face Hub id, the folder of a checkpoint or a LoRA adapter, or an ONNX model. BUNDLE is
    a new folder. `fastppl score` exports a model into its cache by itself, so this is needed only to take one
    to another machine.
    """
    from .. import exporter
    from ..engine.backends.devices import Device

    kind = Device.parse(device, precision).kind
    written = exporter.export(model, bundle, precision=precision, device=kind, **keywords)
    if as_json:
        print_json({"bundle": str(written.folder)} | asdict(written.manifest))
    else:
        size = sum(written.manifest.files.values()) / 1e6
        click.echo(printable(f"Wrote {bundle} ({size:,.0f} MB). Use it with: fastppl score {bundle} INPUT"))
