"""Tokenizes and counts a huge text in parts, so that neither a tokenizer nor Python holds it whole."""

import codecs
from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..exporter import TokenIds

PART_BYTES = 1 << 18

_CONTEXT = 256  # Characters on either side of a cut that are tokenized to test it.
_CUTS_TRIED = 32


def parts(text: memoryview) -> Iterator[str]:
    return codecs.iterdecode((text[at : at + PART_BYTES] for at in range(0, len(text), PART_BYTES)), "utf-8")  # type: ignore[misc]


def count_words(pieces: Iterable[str]) -> int:
    """len("".join(pieces).split())"""
    words, in_word = 0, False
    for piece in pieces:
        words += len(piece.split()) - (in_word and not piece[0].isspace())
        in_word = not piece[-1].isspace()
    return words


def encode_joined(start: str, text: str | memoryview, encode: Callable[[str], TokenIds]) -> TokenIds:
    """Returns the ids of `start` and `text` as one text, of any length. A long `text` is UTF-8."""
    if isinstance(text, str) and len(start) + len(text) <= PART_BYTES:
        return encode(start + text)
    whole = start.encode() + (text.encode() if isinstance(text, str) else text)
    return encode_in_parts(memoryview(whole), encode)


def encode_in_parts(text: memoryview, encode: Callable[[str], TokenIds]) -> TokenIds:
    """The ids of the whole text.

    A cut is made only where the text around it shows a boundary between tokens. The next part is tokenized
    with some context before it, so that a tokenizer that marks a text's start marks only the context.
    """
    found = array("i")  # Grows in place.
    held, context, wanted = "", np.empty(0, np.int32), 2 * _CONTEXT + _CUTS_TRIED

    def add(ids: TokenIds) -> bool:
        found.frombytes(ids[len(context) :].tobytes())
        return np.array_equal(ids[: len(context)], context)

    for part in parts(text):
        if len(held := held + part) < wanted:
            continue
        if (cut := _cut(held, encode)) is not None:
            ids, before = encode(held[:cut]), encode(held[cut - _CONTEXT : cut])
            # In a long run of digits, say, the tokens depend on where the run began.
            if (near := len(before) // 2) and np.array_equal(ids[-near:], before[-near:]):
                if not add(ids):
                    return encode(str(text, "utf-8"))
                held, context, wanted = held[cut - _CONTEXT :], before, 0
                continue
        wanted = 2 * len(held)  # So that failed attempts take linear time in all.
    return np.frombuffer(found, np.int32) if add(encode(held)) else encode(str(text, "utf-8"))


def _cut(text: str, encode: Callable[[str], TokenIds]) -> int | None:
    """A place near the end that no token spans."""
    last = len(text) - _CONTEXT
    for cut in (text.rfind(" ", 0, last), *range(last, last - _CUTS_TRIED, -1)):
        if cut >= max(2 * _CONTEXT, last // 2):
            before = encode(text[cut - _CONTEXT : cut])
            if np.array_equal(encode(text[cut - _CONTEXT : cut + _CONTEXT])[: len(before)], before):
                return cut
    return None
