"""`fastppl bench`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ..options import ReadingOptions, declared
from . import options
from .formatting import number, table
from .summary import INT8_GRAPHS
from .terminal import print_json, printable

if TYPE_CHECKING:
    from ..bench.timing import Bench, Timing

_OPTIONS = ["device", "revision", "tokenizer", "trust_remote_code", "window", "stride", "start_token"]
_OPTIONS += [name for name, option in declared(ReadingOptions).items() if not option.needs_records]
_HEADS = "precision", "threads", "tokens/s", "bytes/s", "peak MB", "drift", "signed", "ceiling", "hours"


def _list_of(
    kind: "click.ParamType[Any]",
) -> Callable[[click.Context, click.Parameter, str | None], list[Any]]:
    """Returns a callback that reads a list with commas, whose items are of this type."""
    return lambda context, option, value: (
        [kind(item.strip(), option, context) for item in value.split(",")] if value else []
    )


@click.command(short_help="Find the fastest settings, and estimate the hours for a corpus.")
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option(
    "--precision",
    metavar="P,P",
    callback=_list_of(options.choice("precision")),
    help="Time these precisions, such as fp32,int8. The default is all that the model and the device allow.",
)
@click.option(
    "--threads",
    metavar="N,N",
    callback=_list_of(click.IntRange(1)),
    help="Time these numbers of threads, such as 8,16. The default is every CPU that the process may use.",
)
@options.as_json
@options.from_declarations(_OPTIONS)
def bench(
    model: str,
    inputs: tuple[str, ...],
    precision: list[str],
    threads: list[int],
    as_json: bool,
    **values: Any,
) -> None:
    """Time each precision and thread count on this machine, and estimate the hours that a corpus would take.

    \b
        fastppl bench openai-community/gpt2 'dump/*.jsonl.zst'

    MODEL and INPUT are as for `fastppl score`. It scores a sample of INPUT, or built-in text without one, and
    writes no scores.
    """
    from ..bench.timing import time_settings

    result = time_settings(model, inputs, precision, threads, options.typed(values))
    if as_json:
        print_json(asdict(result))
    else:
        click.echo(_table(result, "piped text" if inputs else "built-in text"))


def _table(result: "Bench", unsized_subject: str) -> str:
    size = result.input_bytes
    subject = unsized_subject if size is None else f"about {size / 1e6:,.1f} MB of text"
    graphs = {timing.int8_graph for timing in result.results if timing.int8_graph}
    lines = [
        printable("{model} on {}, window {window:,}, {device}".format(subject, **result.settings)),
        "",
        table([[*_HEADS, "load s", "warm-up s"], *map(_cells, result.results)], words=0),
        "",
        "drift: the mean change in documents' cross-entropy against fp32. signed: the whole sample's.",
        "ceiling: the share reached of this machine's fastest bare product at that precision.",
        *(f"int8 ran the {INT8_GRAPHS[graph]}." for graph in graphs),
    ]
    fastest = result.fastest
    if fastest and len(result.results) > 1:
        flags = f"--threads {fastest.threads}"
        if fastest.precision in options.choice("precision").choices:  # A user's own graph may have another.
            flags = f"--precision {fastest.precision} {flags}"
        lines += ["", f"Fastest within the drift guard's limit: {flags}"]
    return "\n".join(lines)


def _cells(timing: "Timing") -> list[str]:
    return [
        timing.precision,
        str(timing.threads),
        f"{timing.tokens_per_second:,.0f}",
        f"{timing.bytes_per_second:,.0f}",
        f"{timing.peak_memory_bytes / 1e6:,.0f}",
        number(timing.drift.mean_absolute if timing.drift else None, ".2%"),
        number(timing.drift.signed if timing.drift else None, "+.2%"),
        number(timing.ceiling_share, ".0%"),
        number(timing.hours, ",.3f" if (timing.hours or 0) < 1 else ",.1f"),
        f"{timing.load_seconds:.1f}",
        f"{timing.warm_up_seconds:.1f}",
    ]
