"""`fastppl score`."""

import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click

from ..options import JobOptions, ReadingOptions, ScoringOptions, declared, flag_name
from . import options
from .formatting import number, table, token_table
from .summary import describe
from .terminal import ProgressBar, print_json

_ONLY_FOR_FILES = declared(ReadingOptions, JobOptions).keys() - {"context", "max_drift"}


@click.command(short_help="Score a corpus or a text, by document and overall.")
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option(
    "-o",
    "--output",
    metavar="RUN",
    help="Write a row for each document to this run folder, or to a new .csv, .jsonl or .parquet file. "
    "Without it, only the summary is printed.",
)
@click.option(
    "--text", "texts", multiple=True, help="Score this text instead of files. Repeat it for more texts."
)
@options.as_json
@options.from_declarations(declared(ScoringOptions, ReadingOptions, JobOptions))
def score(
    model: str, inputs: Sequence[str], texts: Sequence[str], output: str | None, as_json: bool, **values: Any
) -> None:
    """Score text under a language model, and print its cross-entropy, perplexity and bits per byte.

    \b
        fastppl score openai-community/gpt2 --text 'Hello, world.'
        fastppl score openai-community/gpt2 'dump/*.jsonl.zst' -o run

    MODEL is a Hugging Face Hub id, the folder of a checkpoint or a LoRA adapter, an ONNX model, or a bundle
    from `fastppl export`. Each INPUT is a file, folder, glob or URL, or - for stdin. If a run is interrupted,
    the same command resumes it.

    The exit status is 0 if all was scored, 1 if it could not run, 2 for wrong usage, 3 if some rows or files
    failed, and 130 or 143 if a signal stopped it.
    """
    if bool(inputs) == bool(texts):
        raise click.UsageError("Give either INPUT files or --text.")
    if texts and output:
        raise click.UsageError("--text prints its scores; -o is for files.")
    from ..engine.columns import IFD_SCHEMA, PER_TOKEN_SCHEMA, SIGNALS_SCHEMA
    from ..run.score import score_corpus, score_texts

    keywords = options.typed(values)
    rows: list[dict[str, Any]] = []
    if texts:
        misplaced = _ONLY_FOR_FILES & keywords.keys()
        if misplaced:
            raise click.UsageError(f"{flag_name(min(misplaced))} is for files, not for --text.")
        for name in keywords.keys() & {"turns", "chat_template"}:
            raise click.UsageError(f"{flag_name(name)} is for a file of conversations, not for --text.")
        if values["ifd"] and not values["context"]:
            raise click.UsageError("--ifd sets a response against its prompt. Pass that as --context.")
        summary, rows = score_texts(model, texts, **keywords)
    else:
        if values["per_token"] and not output:
            raise click.UsageError("--per-token keeps its lists in the rows: name an output with -o.")
        with closing(ProgressBar()) as bar:
            summary = score_corpus(model, inputs, output, on_progress=bar, **keywords)

    details: dict[str, Any] = {"rows": rows} if len(rows) > 1 else {}
    if len(rows) == 1:  # A single row is the summary itself, which gains that row's optional columns.
        optional = IFD_SCHEMA.names + PER_TOKEN_SCHEMA.names + SIGNALS_SCHEMA.names
        details = {name: value for name, value in rows[0].items() if name in optional}
    if as_json:
        print_json(summary.to_dict() | details)
    else:
        for row in rows:
            if row.get("token_ids"):
                click.echo(token_table(row["token_strings"], row["token_logprobs"]) + "\n")
        if len(rows) > 1:
            further = [name for name in IFD_SCHEMA.names + SIGNALS_SCHEMA.names if name in rows[0]]
            click.echo(_text_table(texts, rows, further) + "\n")
        click.echo(describe(summary, output, details))
    sys.exit(3 if summary.failed or summary.failed_files else 0)


def _text_table(texts: Sequence[str], rows: list[dict[str, Any]], further: list[str]) -> str:
    styles = {"tokens": ",", "cross_entropy": ".4f", "perplexity": ",.2f", "bits_per_byte": ".4f"}
    styles |= dict.fromkeys(further, ".4f")
    lines = [
        [text, *(number(row[column], style) for column, style in styles.items())]
        for text, row in zip(texts, rows, strict=True)
    ]
    return table([["text", *styles], *lines])
