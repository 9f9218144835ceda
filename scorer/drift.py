"""Drift: how far a reduced precision moves the scores of a sample of text, against fp32."""

import math
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from .conversations import Conversation

_SAMPLE_TOKENS = 2000
# The first text is taken at length, to try late positions; the others short, so that many are tried.
_FIRST_TOKENS = 600
_OTHER_TOKENS = 140
_FEWEST_TOKENS = 50  # A conversation counts for this many at least, since its prompts take time too.
_MAX_CHARS_PER_TOKEN = 16
_USUAL_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Drift:
    """Relative changes in cross-entropy, where 0.01 is 1%. They are None if nothing was scored."""

    signed: float | None  # This is the change of the sample as a whole.
    mean_absolute: float | None  # This is the sum of the absolute changes in documents' nll, over their nll.
    documents: int
    tokens: int
    failed: int = 0  # Only fp32 could score this many further documents.

    @classmethod
    def between(cls, exact: pa.Table, reduced: pa.Table) -> Self:
        """Returns the drift from one table of scores to another of the same documents."""
        tokens = exact["tokens"].to_numpy()
        in_both = (tokens > 0) & (reduced["tokens"].to_numpy() > 0)
        failed = int(np.count_nonzero((tokens > 0) & ~in_both))
        if not in_both.any():
            return cls(None, None, 0, 0, failed)
        before, after = (np.maximum(table["nll"].to_numpy()[in_both], 1e-12) for table in (exact, reduced))
        signed = after.sum() / before.sum() - 1
        absolute = np.abs(after - before).sum() / before.sum()
        return cls(float(signed), float(absolute), len(before), int(tokens[in_both].sum()), failed)

    def severity(self) -> tuple[int, float]:
        """Returns a key that sorts drifts from the best to the worst."""
        return self.failed, self.mean_absolute or -1

    def objection(self, precision: str, max_drift: float) -> str | None:
        """Returns a message if this drift is more than a run allows, and otherwise None."""
        if self.failed:
            return (
                f"{precision} gives no score for {self.failed} sampled documents that fp32 scores. "
                "Use --precision fp32."
            )
        if self.mean_absolute is not None and self.mean_absolute > max_drift:
            return (
                f"{precision} changes the cross-entropy of documents by {self.mean_absolute:.2%} on average, "
                f"in {self.tokens:,} tokens of this input. That is over --max-drift {max_drift:g} "
                f"({max_drift:.2%}). Use --precision fp32, or raise --max-drift if that error is acceptable."
            )
        return None


@dataclass(frozen=True)
class PooledDrift:
    """The drift of one or more samples, with the rows and the bytes of text that they were drawn from."""

    drift: Drift
    rows: int
    text_bytes: float

    def __add__(self, other: "PooledDrift") -> "PooledDrift":
        """Adds the counts, and averages the changes by the text that each side stands for."""
        measured = [side for side in (self, other) if side.drift.tokens]
        text_bytes = sum(side.text_bytes for side in measured)

        def mean(change: str) -> float | None:
            weighted = sum(getattr(side.drift, change) * side.text_bytes for side in measured)
            return weighted / text_bytes if text_bytes else None

        drift = Drift(
            signed=mean("signed"),
            mean_absolute=mean("mean_absolute"),
            documents=self.drift.documents + other.drift.documents,
            tokens=self.drift.tokens + other.drift.tokens,
            failed=self.drift.failed + other.drift.failed,
        )
        return PooledDrift(drift, self.rows + other.rows, text_bytes)


def sample_texts(texts: Sequence[str], encode: Callable[[str], Sized]) -> list[str]:
    """Returns the beginnings of texts from all over `texts`, with about 2,000 tokens in all.

    `encode` gives the tokens that are scored. A conversation keeps its first exchanges.
    """
    sampled: list[str] = []
    tokens_left = _SAMPLE_TOKENS
    # Ordered by multiples of the golden ratio, any first few indices are spread evenly.
    for index in np.argsort((np.arange(len(texts)) * 0.6180339887 + 0.5) % 1):
        if tokens_left <= 0:
            break
        wanted = max(_OTHER_TOKENS if sampled else _FIRST_TOKENS, tokens_left // (len(texts) - len(sampled)))
        text = texts[index]
        if isinstance(text, Conversation):
            shortened = text.shortened(wanted * _USUAL_CHARS_PER_TOKEN)
            tokens = len(encode(shortened))
            sampled += [shortened] if tokens else []
            tokens_left -= max(tokens, _FEWEST_TOKENS) if tokens else 0
            continue
        text = text[: wanted * _MAX_CHARS_PER_TOKEN]
        tokens = len(encode(text))
        if tokens:
            sampled.append(text[: math.ceil(len(text) * wanted / tokens)])
            tokens_left -= len(encode(sampled[-1]))
    return sampled
