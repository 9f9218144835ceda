"""Tokenizes and counts a huge text in parts, so that neither a tokenizer nor Python holds it whole."""

import codecs
from array import array
from collections.abc import Callable, Iterable

import numpy as np

from ..exporter.tokenizer.codec import TokenIds

Text = str | memoryview  # A text of more than PART_BYTES is a view of its UTF-8.
Encode = Callable[[str], TokenIds]

PART_BYTES = 1 << 18

_OVERLAP = 256  # This many characters on either side of a cut are tokenized to test it.
_CUTS_TRIED = 32


def parts(text: Text) -> Iterable[str]:
    """Returns the text as one or more strings of moderate size."""
    if isinstance(text, str):
        return [text]
    blocks = (text[start : start + PART_BYTES] for start in range(0, len(text), PART_BYTES))
    return codecs.iterdecode(blocks, "utf-8")  # type: ignore[arg-type]


def count_words(text: Text) -> int:
    """Returns the number of words, as `str.split` finds them."""
    if isinstance(text, str):
        return len(text.split())
    words = 0
    ends_in_word = False
    for part in parts(text):
        words += len(part.split())
        if ends_in_word and not part[0].isspace():
            words -= 1
        ends_in_word = not part[-1].isspace()
    return words


def encode_joined(prefix: str, text: Text, encode: Encode) -> TokenIds:
    """Returns the ids of `prefix` and `text` as one text, of any length."""
    if isinstance(text, str) and len(prefix) + len(text) <= PART_BYTES:
        return encode(prefix + text)
    whole = prefix.encode() + (text.encode() if isinstance(text, str) else text)
    return encode_in_parts(memoryview(whole), encode)


def encode_in_parts(text: memoryview, encode: Encode) -> TokenIds:
    """Returns the ids that the text would get if it were tokenized whole.

    A cut is made only where the text around it shows a boundary between tokens. The next part is tokenized
    with an overlap before it, so that a tokenizer that marks a text's start marks only the overlap.
    """
    ids = array("i")  # It grows in place.
    pending = ""  # This is the overlap, and then the text that has no ids yet.
    overlap_ids = np.empty(0, np.int32)
    wanted_chars = 2 * _OVERLAP + _CUTS_TRIED

    def append(part_ids: TokenIds) -> bool:
        """Adds the ids after the overlap, and tells whether the overlap kept its own."""
        ids.frombytes(part_ids[len(overlap_ids) :].tobytes())
        return np.array_equal(part_ids[: len(overlap_ids)], overlap_ids)

    for part in parts(text):
        pending += part
        if len(pending) < wanted_chars:
            continue
        wanted_chars = 2 * len(pending)  # Attempts that fail thus take linear time in all.
        cut = _find_cut(pending, encode)
        if cut is None:
            continue
        part_ids = encode(pending[:cut])
        ending_ids = encode(pending[cut - _OVERLAP : cut])
        # In a long run of digits, say, the tokens depend on where the run began.
        compared = len(ending_ids) // 2
        if compared and np.array_equal(part_ids[-compared:], ending_ids[-compared:]):
            if not append(part_ids):
                return encode(str(text, "utf-8"))
            pending = pending[cut - _OVERLAP :]
            overlap_ids = ending_ids
            wanted_chars = 0
    return np.frombuffer(ids, np.int32) if append(encode(pending)) else encode(str(text, "utf-8"))


def _find_cut(text: str, encode: Encode) -> int | None:
    """Returns a place near the end that no token spans, if one is found."""
    last = len(text) - _OVERLAP
    for cut in (text.rfind(" ", 0, last), *range(last, last - _CUTS_TRIED, -1)):
        if cut >= max(2 * _OVERLAP, last // 2):
            before = encode(text[cut - _OVERLAP : cut])
            if np.array_equal(encode(text[cut - _OVERLAP : cut + _OVERLAP])[: len(before)], before):
                return cut
    return None
