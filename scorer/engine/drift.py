"""Chooses the texts on which the drift of a reduced precision is measured."""

from collections.abc import Callable, Sequence

import numpy as np

from ..exporter import TokenIds

SAMPLE_TOKENS = 2000

# The first text is taken at length, to try late positions; the others short, so that many are tried.
_FIRST_TOKENS, _OTHER_TOKENS = 600, 140
_MAX_CHARS_PER_TOKEN = 16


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
