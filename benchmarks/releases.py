"""Compares int8's speed with that of another fastppl, in alternating rounds, on several shapes of input.

PYTHON is the interpreter of an environment in which the other fastppl is installed.
"""

import sys
from pathlib import Path
from statistics import median

import click
from compare import first_texts, run_rounds, spread
from harness import Entry, Worker, measure, read_texts

SENTENCE = "How long does it take to score one sentence?"


def inputs(corpus: Path, size: int) -> dict[str, list[str]]:
    """Returns the inputs by name. They come from the corpus's end; the kernels were tuned on its start."""
    pages = first_texts(read_texts(corpus)[::-1], size)
    return {
        "pages": [page[:size] for page in pages],
        "one long document": ["\n\n".join(pages)[:size]],
        "one paragraph": [" ".join(pages)[:1000]],
        "one sentence": [SENTENCE],
    }


@click.command(help=__doc__)
@click.argument("python")
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option(
    "--size", default=36_000, show_default=True, help="The number of characters in each large input."
)
@click.option("--rounds", default=3, show_default=True, help="The number of timed rounds.")
def main(python: str, model: str, corpus: Path, size: int, rounds: int) -> None:
    from fastppl import Scorer

    scorer = Scorer(model, precision="int8")
    window = scorer.windowing.window
    print(f"{model}, windows of {window:,}, {scorer.threads} threads, the {scorer.int8_graph} graph")
    print(f"{'':<20}{'tokens':>8}{'ours, s':>9}{'other, s':>10}{'speed-up':>20}{'peak MB':>9}{'other':>7}")
    pythons = sys.executable, python
    entries = [Entry("fastppl", "int8", model, window, scorer.threads, python) for python in pythons]
    for name, texts in inputs(corpus, size).items():
        # A scorer divides its threads among streams to suit its input, so each input gets new ones.
        workers = [Worker(entry, {}) for entry in entries]
        # The first round only loads the model.
        ours, other = (runs[1:] for runs in run_rounds(workers, texts, rounds + 1))
        for worker in workers:
            worker.close()
        ratios = [theirs["seconds"] / mine["seconds"] for mine, theirs in zip(ours, other, strict=True)]
        seconds = [median(run["seconds"] for run in runs) for runs in (ours, other)]
        print(
            f"{name:<20}{ours[0]['tokens']:>8,}{seconds[0]:>9.3f}{seconds[1]:>10.3f}{spread(ratios):>20}"
            f"{ours[-1]['peak'] / 1e6:>9,.0f}{other[-1]['peak'] / 1e6:>7,.0f}",
            flush=True,
        )

    arguments = "-m", "fastppl", "score", model, "--precision", "int8", "--text", SENTENCE
    launches = [[measure(python, *arguments) for python in pythons] for _ in range(rounds)]
    seconds = [median(times) for times in zip(*launches, strict=True)]
    print(f"{'start-up':<28}{seconds[0]:>9.3f}{seconds[1]:>10.3f}")


if __name__ == "__main__":
    main()
