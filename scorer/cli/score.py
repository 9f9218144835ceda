"""`fastppl score`."""

import sys
from contextlib import closing
from typing import Any

import click

from .summary import describe
from .terminal import ProgressBar, print_json


def _start_token(context: click.Context, option: click.Parameter, value: str) -> int | str:
    if value.lower() in ("auto", "none"):
        return value.lower()
    if not value.isdecimal():
        raise click.BadParameter("give a token's id, or none.")
    return int(value)


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option("--text", help="Score this text instead of files.")
@click.option("-o", "--output", metavar="RUN", help="A run folder, or a new .csv, .jsonl or .parquet file.")
@click.option("--revision", help="The Hub model's branch, tag or commit.")
@click.option("--text-column", default="text", show_default=True, help="The column that holds the text.")
@click.option("--format", metavar="jsonl|parquet|text", help="[default: by each file's name]")
@click.option("--encoding", default="utf-8", show_default=True, help="Of JSONL and plain text.")
@click.option(
    "--split",
    type=click.Choice(["file", "line", "paragraph"]),
    default="file",
    show_default=True,
    help="What makes a document in plain text.",
)
@click.option("--limit", type=int, help="Score only the first N records.", metavar="N")
@click.option(
    "--window", type=int, help="Tokens that the model sees at once.  [default: its limit, up to 2048]"
)
@click.option("--stride", type=int, help="Tokens from one window to the next.  [default: the window]")
@click.option(
    "--start-token",
    default="auto",
    metavar="ID|none",
    callback=_start_token,
    help="The token that begins each window.  [default: the model's BOS, else EOS]",
)
@click.option("--threads", type=int, help="[default: the CPUs that this process may use]")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
def score(
    model: str, inputs: tuple[str, ...], text: str | None, output: str | None, as_json: bool, **options: Any
) -> None:
    """Score text, by document and overall.

    MODEL is a Hub id, a checkpoint folder or a bundle. INPUT is a file, a folder or a glob.
    The same command takes up an unfinished run folder.

    Exit status: 0 all scored, 1 could not run, 2 wrong usage, 3 some rows or files failed.
    """
    if bool(inputs) == (text is not None):
        raise click.UsageError("Give either INPUT files or --text.")
    if text is not None and output:
        raise click.UsageError("--text gives one row, which is the summary; -o is for files.")
    from ..engine import Scorer
    from ..run import score_corpus, score_text

    if text is None:
        with closing(ProgressBar()) as bar:
            summary = score_corpus(model, inputs, output, on_progress=bar, **options)
    else:
        reading = ("text_column", "format", "encoding", "split", "limit")
        summary = score_text(Scorer(model, **{key: options[key] for key in options.keys() - reading}), text)
    if as_json:
        print_json(summary.to_dict())
    else:
        click.echo(describe(summary, output))
    sys.exit(3 if summary.failed or summary.failed_files else 0)
