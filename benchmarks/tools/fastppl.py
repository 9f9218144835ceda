"""fastppl, with its default settings."""

from pathlib import Path
from typing import Any

from .common import Score


def prepare(model: str, variant: str, folder: Path) -> None:
    """Fills fastppl's own cache, so that an export does not count towards a worker's peak memory."""
    from fastppl import Scorer

    Scorer(model, precision=variant, device="cpu").score(["This loads the model."])
    folder.mkdir()


def candidates(threads: int) -> list[dict[str, Any]]:
    return [{}]


def load(model: str, variant: str, folder: Path, window: int, threads: int) -> Score:
    from fastppl import Scorer, Totals

    scorer = Scorer(model, precision=variant, device="cpu", window=window, threads=threads)

    def score(texts: list[str]) -> tuple[float, int]:
        totals = Totals.from_table(scorer.score(texts))
        return totals.nll, totals.tokens

    return score
