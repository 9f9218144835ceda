"""`fastppl bench`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from . import options
from .formatting import table
from .summary import INT8_GRAPHS
from .terminal import print_json, printable

if TYPE_CHECKING:
    from ..bench.timing import Bench

_ADVICE = "Fastest within the drift guard's limit: --precision {0.precision} --threads {0.threads}"


def _list_of(
    kind: "click.ParamType[Any]",
) -> Callable[[click.Context, click.Parameter, str | None], list[Any]]:
    return lambda context, option, value: (
        [kind(each.strip(), option, context) for each in value.split(",")] if value else []
    )


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option(
    "--precision", metavar="P,P", callback=_list_of(options.PRECISION), help="[default: all that run]"
)
@click.option(
    "--threads", metavar="N,N", callback=_list_of(click.IntRange(1)), help="[default: all the CPUs]"
)
@options.device
@options.source
@options.reading
@options.windowing
@options.as_json
def bench(
    model: str,
    inputs: tuple[str, ...],
    precision: list[str],
    threads: list[int],
    as_json: bool,
    **others: Any,
) -> None:
    """Time each precision and thread count, and estimate the hours for INPUT.

    It scores a sample of INPUT, or built-in text, and writes nothing.
    """
    from ..bench.timing import bench
    from ..corpus import ReadingOptions

    others = options.without_unset_reading(others)
    given = {key: others.pop(key) for key in options.READING if key in others}
    result = bench(model, inputs, precision, threads, ReadingOptions(**given), given=given, **others)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(_table(result, "piped text" if inputs else "built-in text"))


def _table(result: "Bench", unsized: str) -> str:
    size = result.input_bytes
    subject = unsized if size is None else f"about {size / 1e6:,.1f} MB of text"
    heads = "precision", "threads", "tokens/s", "bytes/s", "peak MB", "drift", "signed", "ceiling", "hours"
    rows = [(*heads, "load s", "warm-up s")]
    for each in result.results:
        drift = each.drift if each.drift and each.drift.signed is not None else None
        rows.append(
            (
                each.precision,
                str(each.threads),
                f"{each.tokens_per_second:,.0f}",
                f"{each.bytes_per_second:,.0f}",
                f"{each.peak_memory_bytes / 1e6:,.0f}",
                f"{drift.mean_absolute:.2%}" if drift else "-",
                f"{drift.signed:+.2%}" if drift else "-",
                "-" if each.ceiling_share is None else f"{each.ceiling_share:.0%}",
                "-" if each.hours is None else f"{each.hours:,.{3 if each.hours < 1 else 1}f}",
                f"{each.load_seconds:.1f}",
                f"{each.warm_up_seconds:.1f}",
            )
        )
    graphs = {timing.int8_graph for timing in result.results if timing.int8_graph}
    return "\n".join(
        [
            printable("{model} on {}, window {window:,}, {device}".format(subject, **result.settings)),
            "",
            table(rows, words=0),
            "",
            "drift: the mean change in documents' cross-entropy against fp32. signed: the whole sample's.",
            "ceiling: the share reached of this machine's fastest bare product at that precision.",
            *(f"int8 ran the {INT8_GRAPHS[graph]}." for graph in graphs),
            *(["", _ADVICE.format(result.fastest)] if result.fastest and len(result.results) > 1 else []),
        ]
    )
