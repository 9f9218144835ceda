"""fastppl, with its default settings."""

from pathlib import Path
from typing import Any

from .common import Score


def prepare(model: str, variant: str, folder: Path) -> None:
    folder.mkdir()  # It has a cache of its own.


def candidates(threads: int) -> list[dict[str, Any]]:
    return [{}]


def load(model: str, variant: str, folder: Path, window: int, threads: int) -> Score:
    from fastppl import Scorer, Totals

    scorer = Scorer(model, precision=variant, window=window, threads=threads)

    def score(texts: list[str]) -> tuple[float, int]:
        totals = Totals.from_table(scorer.score(texts))
        return totals.nll, totals.tokens

    return score
