"""`fastppl score`."""

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click
from click.core import ParameterSource

from . import options
from .formatting import number, table, token_table
from .summary import describe
from .terminal import ProgressBar, print_json

_FOR_FILES = ("format", "keep_columns", "limit", "sample", "seed", "shard", "drop_rows", "ray")


def _unescaped(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """A shell's single quotes pass a line feed as a backslash and an n."""
    return value and re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), value)


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option(
    "--text", "texts", multiple=True, help="Score this text instead of files. Repeat it for more documents."
)
@click.option("-o", "--output", metavar="RUN", help="A run folder, or a new .csv, .jsonl or .parquet file.")
@options.source
@options.reading
@click.option("--keep-columns", metavar="A,B", help="Columns to copy into the scores, besides id.")
@click.option("--limit", type=int, help="Score only the first N records.", metavar="N")
@click.option(
    "--sample", type=float, metavar="FRACTION", help="Score this share of the records, chosen at random."
)
@click.option("--seed", default=0, show_default=True, help="Of the sample.")
@click.option(
    "--protocol",
    type=click.Choice(["document", "lm-eval", "hf", "gptq", "llama.cpp"]),
    default="document",
    show_default=True,
    help="Cut and count the text as this tool does.",
)
@options.windowing
@click.option(
    "--context",
    metavar="TEMPLATE",
    callback=_unescaped,
    help="Unscored text before each document, such as '{question}\\n', filled from its columns.",
)
@click.option("--per-token", is_flag=True, help="Keep each token's log-probability. With --text, show them.")
@click.option(
    "--signals",
    is_flag=True,
    help="Add min_k, min_k_pp, entropy and zlib_ratio, which hint at memorized text.",
)
@click.option("--precision", type=options.PRECISION, help="[default: fp32, or what a bundle was exported at]")
@click.option(
    "--max-drift",
    default=0.01,
    show_default=True,
    help="Stop if int8 or fp16 changes the cross-entropy of sampled documents by more, on average.",
)
@options.device
@click.option("--threads", type=int, help="[default: the CPUs that this process may use]")
@click.option("--shard", metavar="I/N", help="Score share I, from 0, of N. All shards name the same RUN.")
@click.option(
    "--drop-rows",
    multiple=True,
    metavar="INPUT",
    help="If this input of RUN has been changed, replaced or removed, discard its rows and go on. "
    "It may be a pattern, and may be repeated.",
)
@click.option("--ray", metavar="ADDRESS", help="Run the model on this Ray cluster; auto finds this node's.")
@options.as_json
def score(
    model: str,
    inputs: tuple[str, ...],
    texts: tuple[str, ...],
    output: str | None,
    as_json: bool,
    **others: Any,
) -> None:
    """Score text, by document and overall.

    MODEL is a Hub id, a checkpoint or ONNX folder, or a bundle. INPUT is a file, folder, glob or URL, or -
    for stdin. The same command takes up an unfinished run folder.

    Exit status: 0 all scored, 1 could not run, 2 wrong usage, 3 some rows or files failed.
    """
    if bool(inputs) == bool(texts):
        raise click.UsageError("Give either INPUT files or --text.")
    if texts and output:
        raise click.UsageError("--text prints its scores; -o is for files.")
    from ..engine import PER_TOKEN_SCHEMA, SIGNALS_SCHEMA
    from ..run import score_corpus, score_texts

    rows: list[dict[str, Any]] = []
    if texts:
        for key in (*options.READING, *_FOR_FILES):
            if click.get_current_context().get_parameter_source(key) is not ParameterSource.DEFAULT:
                raise click.UsageError(f"--{key.replace('_', '-')} is for files, not for --text.")
            del others[key]
        summary, rows = score_texts(model, texts, **others)
    else:
        if others["per_token"] and not output:
            raise click.UsageError("--per-token keeps its lists in the rows: name an output with -o.")
        others = options.without_unset_reading(others)
        with closing(ProgressBar()) as bar:
            summary = score_corpus(model, inputs, output, on_progress=bar, **others)

    # A single row is the summary itself, which gains that row's further columns.
    details: dict[str, Any] = {"rows": rows} if len(rows) > 1 else {}
    if len(rows) == 1:
        details = {
            name: value
            for name, value in rows[0].items()
            if name in PER_TOKEN_SCHEMA.names + SIGNALS_SCHEMA.names
        }
    if as_json:
        print_json(summary.to_dict() | details)
    else:
        for row in rows:
            if row.get("token_ids"):
                click.echo(token_table(row["token_strings"], row["token_logprobs"]) + "\n")
        if len(rows) > 1:
            click.echo(_text_table(texts, rows, SIGNALS_SCHEMA.names if others["signals"] else []) + "\n")
        click.echo(describe(summary, output, details))
    sys.exit(3 if summary.failed or summary.failed_files else 0)


def _text_table(texts: Sequence[str], rows: list[dict[str, Any]], signals: list[str]) -> str:
    styles = {"tokens": ",", "cross_entropy": ".4f", "perplexity": ",.2f", "bits_per_byte": ".4f"}
    styles |= dict.fromkeys(signals, ".4f")
    lines = [
        [text, *(number(row[column], style) for column, style in styles.items())]
        for text, row in zip(texts, rows, strict=True)
    ]
    return table([["text", *styles], *lines])
