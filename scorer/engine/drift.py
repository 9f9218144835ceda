"""How far a reduced precision moves the scores of a sample of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..exporter import TokenIds

SAMPLE_TOKENS = 2000

# The first text is taken at length, to try late positions; the others short, so that many are tried.
_FIRST_TOKENS, _OTHER_TOKENS = 600, 140
_MAX_CHARS_PER_TOKEN = 16


@dataclass(frozen=True)
class Drift:
    """Relative changes in cross-entropy against fp32: 0.01 is 1%. They are None if nothing was scored."""

    signed: float | None  # of the sample as a whole
    mean_absolute: float | None  # the sum of the absolute changes in its documents' nll, over their nll
    documents: int
    tokens: int
    failed: int = 0  # documents that only fp32 could score

    @classmethod
    def between(cls, exact: pa.Table, reduced: pa.Table) -> "Drift":
        tokens, also = exact["tokens"].to_numpy(), reduced["tokens"].to_numpy() > 0
        both, failed = (tokens > 0) & also, int(np.count_nonzero((tokens > 0) & ~also))
        if not both.any():
            return cls(None, None, 0, 0, failed)
        before, after = (np.maximum(each["nll"].to_numpy()[both], 1e-12) for each in (exact, reduced))
        absolute = np.abs(after - before).sum() / before.sum()
        return cls(
            float(after.sum() / before.sum() - 1),
            float(absolute),
            len(before),
            int(tokens[both].sum()),
            failed,
        )


def sample(texts: Sequence[str], encode: Callable[[str], TokenIds]) -> list[str]:
    """The beginnings of texts from all over `texts`, about SAMPLE_TOKENS in all."""
    chosen: list[str] = []
    left = SAMPLE_TOKENS
    # Ordered by multiples of the golden ratio, any first few indices are spread evenly.
    for index in np.argsort((np.arange(len(texts)) * 0.6180339887 + 0.5) % 1):
        if left <= 0:
            break
        wanted = max(_OTHER_TOKENS if chosen else _FIRST_TOKENS, left // (len(texts) - len(chosen)))
        text = texts[index][: wanted * _MAX_CHARS_PER_TOKEN]
        if tokens := len(encode(text)):
            chosen.append(text[: -(-len(text) * wanted // tokens)])
            left -= len(encode(chosen[-1]))
    return chosen
