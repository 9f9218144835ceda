"""Measures how far int8 moves cross-entropy from fastppl's own fp32, on four kinds of text.

DATA is a folder that holds web.jsonl, udhr.jsonl and wikitext2/wiki.test.raw.
"""

import sysconfig
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
from harness import read_texts


def corpora(data: Path, share: float) -> dict[str, list[str]]:
    """Returns a share of each kind of text, by the kind's name."""
    wiki = (data / "wikitext2" / "wiki.test.raw").read_text("utf-8")
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    whole = {
        "web": read_texts(data / "web.jsonl", 200),
        "WikiText": [wiki[start : start + 8000] for start in range(0, len(wiki), 64_000)],
        "code": [path.read_text("utf-8")[:4000] for path in modules if path.stat().st_size > 4000][::6],
        "UDHR": [text[:1000] for text in read_texts(data / "udhr.jsonl")],
    }
    return {name: texts[:: round(1 / share)] for name, texts in whole.items()}


def ranks(scores: pa.Table) -> np.ndarray:
    """Returns each document's rank by bits per byte."""
    return scores["bits_per_byte"].to_numpy().argsort().argsort()


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("models", nargs=-1, required=True)
@click.option("--share", default=1.0, help="The share of the documents to score.")
def main(data: Path, models: tuple[str, ...], share: float) -> None:
    from fastppl import Scorer, Totals
    from fastppl.drift import Drift

    print(f"{'':<38}{'tokens':>8}{'fp32 CE':>9}{'signed':>9}{'absolute':>10}{'guard':>8}{'rank corr.':>12}")
    for model in models:
        exact = Scorer(model, precision="fp32")
        reduced = Scorer(model, precision="int8")
        for name, texts in corpora(data, share).items():
            guard = reduced.drift(texts)
            before = exact.score(texts)
            after = reduced.score(texts)
            drift = Drift.between(before, after)
            correlation = np.corrcoef(ranks(before), ranks(after))[0, 1]
            print(
                f"{model:<28}{name:<10}{drift.tokens:>8,}{Totals.from_table(before).cross_entropy:>9.4f}"
                f"{drift.signed:>+9.3%}{drift.mean_absolute:>10.3%}"
                f"{guard.mean_absolute:>8.2%}{correlation:>12.5f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
