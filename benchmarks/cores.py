"""Measures how fastppl's speed on a CPU grows with the threads. Each thread gets the same amount of text."""

import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import click
from compare import first_texts
from harness import read_texts

from fastppl import Scorer, Totals


def tokens_per_second(scorer: Scorer, texts: list[str]) -> float:
    """Scores the texts once, and returns the speed."""
    started = time.perf_counter()
    tokens = Totals.from_table(scorer.score(texts)).tokens
    return tokens / (time.perf_counter() - started)


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option("--threads", default="1,2,4,8,16", show_default=True, help="The numbers of threads to try.")
@click.option("--precision", default="int8", show_default=True, help="The precision to score at.")
@click.option(
    "--int8-graph",
    type=click.Choice(["fused", "stock"]),
    help="The int8 graph to run. The default is the faster.",
)
@click.option("--size", default=24_000, show_default=True, help="The number of characters for each thread.")
@click.option("--rounds", default=3, show_default=True, help="The number of timed rounds.")
def main(
    model: str, corpus: Path, threads: str, precision: str, int8_graph: str | None, size: int, rounds: int
) -> None:
    documents = list(islice(cycle(read_texts(corpus)), 100_000))
    first_rate_per_thread = None
    for count in map(int, threads.split(",")):
        scorer = Scorer(model, precision=precision, device="cpu", threads=count, int8_graph=int8_graph)
        scorer.load()
        texts = first_texts(documents, size * count)
        rate = median(tokens_per_second(scorer, texts) for _ in range(rounds))
        if first_rate_per_thread is None:
            first_rate_per_thread = rate / count
        print(
            f"{precision} {scorer.int8_graph or ''} on {count:>3} threads: {rate:>9,.0f} tokens/s, "
            f"{rate / count / first_rate_per_thread:.0%} of the first row's rate for each thread",
            flush=True,
        )


if __name__ == "__main__":
    main()
