"""Options that more than one command takes."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

Command = Callable[..., Any]

PRECISION = click.Choice(["fp32", "int8", "fp16"], case_sensitive=False)

device = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, webgpu, cuda, or cards such as cuda:0,1."
)
by = click.option("--by", metavar="COLUMN", help="Group by a column of the inputs, or by file or folder.")
html = click.option("--html", type=Path, metavar="FILE", help="Also write a page with charts.")
moved_inputs = click.option(
    "--inputs", metavar="DIR", help="Where the run's inputs are now, if they have moved."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


source = _together(
    click.option("--revision", help="The Hub model's branch, tag or commit."),
    click.option(
        "--trust-remote-code", is_flag=True, help="Run the code that comes with the model, to export it."
    ),
)


def _start_token(context: click.Context, option: click.Parameter, value: str) -> int | str:
    if value.lower() in ("auto", "none"):
        return value.lower()
    if not value.isdecimal():
        raise click.BadParameter("give a token's id, or none.")
    return int(value)


READING = ("text_column", "encoding", "delimiter", "quoting", "column_names", "split", "max_bytes")


def without_unset_reading(values: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the reading options that were not typed, since only a typed one must apply to the inputs."""
    source_of = click.get_current_context().get_parameter_source
    unset = [name for name in READING if source_of(name) is ParameterSource.DEFAULT]
    return {name: value for name, value in values.items() if name not in unset}


reading = _together(
    click.option(
        "--text-column",
        default="text",
        show_default=True,
        help="The column that holds the text. A dotted path reaches into nested values.",
    ),
    click.option(
        "--format", help="jsonl, json, parquet, arrow, csv, tsv, wet or text.  [default: by each file's name]"
    ),
    click.option("--encoding", default="utf-8", show_default=True, help="Of files of text that have no BOM."),
    click.option("--delimiter", help="Of CSV.  [default: as the header shows]"),
    click.option(
        "--quoting",
        type=click.Choice(["auto", "csv", "none", "backslash", "r"]),
        default="auto",
        help="How CSV writes a quote within a cell: csv doubles it, none has no quoted cells, and backslash "
        'and r write \\".  [default: csv; in TSV, as the file shows]',
    ),
    click.option("--column-names", metavar="A,B", help="For CSV without a header."),
    click.option(
        "--split",
        type=click.Choice(["file", "line", "paragraph"]),
        default="file",
        show_default=True,
        help="What makes a document in plain text.",
    ),
    click.option("--max-bytes", type=int, metavar="N", help="Score only the first N bytes of each document."),
)

windowing = _together(
    click.option(
        "--window", type=int, help="Tokens that the model sees at once.  [default: its limit, up to 2048]"
    ),
    click.option("--stride", type=int, help="Tokens from one window to the next.  [default: the window]"),
    click.option(
        "--start-token",
        default="auto",
        metavar="ID|none",
        callback=_start_token,
        help="The token that begins each window. By default, it is what the tokenizer puts before a text, "
        "or else the model's BOS or end-of-text token.",
    ),
)
