"""`fastppl score`."""

import re
import sys
from contextlib import closing
from typing import Any

import click
from click.core import ParameterSource

from . import options
from .summary import describe
from .terminal import ProgressBar, print_json
from .tokens import token_table


def _unescaped(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """A shell's single quotes pass a line feed as a backslash and an n."""
    return value and re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), value)


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option("--text", help="Score this text instead of files.")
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
@click.option("--ray", metavar="ADDRESS", help="Run the model on this Ray cluster; auto finds this node's.")
@options.as_json
def score(
    model: str, inputs: tuple[str, ...], text: str | None, output: str | None, as_json: bool, **others: Any
) -> None:
    """Score text, by document and overall.

    MODEL is a Hub id, a checkpoint or ONNX folder, or a bundle. INPUT is a file, folder, glob or URL, or -
    for stdin. The same command takes up an unfinished run folder.

    Exit status: 0 all scored, 1 could not run, 2 wrong usage, 3 some rows or files failed.
    """
    if bool(inputs) == (text is not None):
        raise click.UsageError("Give either INPUT files or --text.")
    if text is not None and output:
        raise click.UsageError("--text gives one row, which is the summary; -o is for files.")
    from ..run import score_corpus, score_text

    details: dict[str, Any] = {}
    if text is None:
        if others["per_token"] and not output:
            raise click.UsageError("--per-token keeps its lists in the rows: name an output with -o.")
        others = options.without_unset_reading(others)
        with closing(ProgressBar()) as bar:
            summary = score_corpus(model, inputs, output, on_progress=bar, **others)
    else:
        for key in (*options.READING, "format", "keep_columns", "limit", "sample", "seed", "shard", "ray"):
            if click.get_current_context().get_parameter_source(key) is not ParameterSource.DEFAULT:
                raise click.UsageError(f"--{key.replace('_', '-')} is for files, not for --text.")
            del others[key]
        summary, details = score_text(model, text, **others)
    if as_json:
        print_json(summary.to_dict() | details)
    else:
        if details.get("token_ids"):
            click.echo(token_table(details["token_strings"], details["token_logprobs"]) + "\n")
        click.echo(describe(summary, output, details))
    sys.exit(3 if summary.failed or summary.failed_files else 0)
