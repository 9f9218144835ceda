"""Tokenizes a text after its context, and finds which of the tokens are the text's."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..exporter import TokenDecoder, TokenIds, Tokenizer
from .long_texts import encode_joined
from .windows import Windowing

_CHARACTER_BYTES = 4  # A character takes at most this many bytes, and so tokens.


class Conditioned(NamedTuple):
    ids: TokenIds
    context_tokens: int  # This many of the first ids are not scored.
    shared: bytes  # This end of the context is scored with the text, as the space of " Paris" is.


class Contexts:
    """`path` is the tokenizer's file, and `unknown_id` its token for text that it cannot spell."""

    def __init__(
        self, tokenizer: Tokenizer, path: Path, windowing: Windowing, unknown_id: int | None
    ) -> None:
        self._unknown_id = unknown_id
        self._tokenizer = tokenizer
        self._path = path
        self._windowing = windowing

    def condition(self, context: str, text: str | memoryview) -> Conditioned:
        """Returns the tokens of both under the protocol's rule. A long `text` is UTF-8."""
        if self._windowing.protocol.start == "once":
            return self._as_the_harness(context, text)
        ids = self._encode(context, text)
        count, shared = self._boundary(context, ids) if context else (0, b"")
        if count and ids[count - 1] == self._unknown_id and self._adds_no_token(context, text, count):
            count -= 1  # One unknown token stands for the context's end and the text's start.
        window = self._windowing.window
        kept = min(count, max(window - (len(ids) - count), window // 2))
        return Conditioned(ids[count - kept :], kept, shared)

    def _boundary(self, context: str, ids: TokenIds) -> tuple[int, bytes]:
        """Returns how many of the joined text's `ids` hold only context, and what the next one holds of it.

        tokenizers 1.x gives no offsets. So the context is also tokenized alone. Where the two differ, the
        rest of the context is spelled out, and the joined tokens are matched against that.
        """
        alone = self._encode(context)
        shortest = min(len(alone), len(ids))
        differing = np.flatnonzero(alone[:shortest] != ids[:shortest])
        count = int(differing[0]) if len(differing) else shortest
        rest = self._spelling.joined(alone[count:].tolist())
        ending = self._spelling.joined(alone[-_CHARACTER_BYTES:].tolist()).decode(errors="replace")
        if not ending[-1:].isspace():
            rest += context[len(context.rstrip()) :].encode()  # Some tokenizers strip the end of a text.
        offset = 0
        while offset < len(rest) and count < len(ids):
            piece = self._spelling.joined([ids[count]])
            if not rest.startswith(piece, offset):
                return count, _as_written(_common_start(rest[offset:], piece), context)
            offset += len(piece)
            count += 1
        return count, b""

    def _adds_no_token(self, context: str, text: str | memoryview, count: int) -> bool:
        """Whether the text's first character, if it is visible, leaves the context at `count` tokens."""
        start = text if isinstance(text, str) else bytes(text[:_CHARACTER_BYTES]).decode(errors="ignore")
        return not start[:1].isspace() and len(self._encode(context, start[:1])) == count

    def _as_the_harness(self, context: str, text: str | memoryview) -> Conditioned:
        """Follows lm-eval's `loglikelihood`, which gives the context's last whitespace to the text."""
        start = np.array([self._windowing.start_token], np.int32)
        bare = context.rstrip()
        given = self._with_special_tokens(self._encode(bare)) if context else start[:0]
        whole = self._encode(context, text)
        own = (self._with_special_tokens(whole) if context else whole)[len(given) :]
        if not len(given):
            given = start
            own = own[1:] if np.array_equal(own[:1], start) else own
        # The harness refuses a text longer than the window. It gets half a window of context here.
        window = self._windowing.window
        given = given[-(1 + (window - len(own) if len(own) <= window else window // 2)) :]
        return Conditioned(np.concatenate([given, own]), len(given), context[len(bare) :].encode())

    def _with_special_tokens(self, ids: TokenIds) -> TokenIds:
        if len(ids) and ids[0] == self._windowing.start_token:
            return ids  # The harness adds none to a text that spells its prefix.
        before, after = self._affixes
        return np.concatenate([before, ids, after], dtype=np.int32, casting="unsafe")

    def _encode(self, context: str, text: str | memoryview = "") -> TokenIds:
        return encode_joined(context, text, self._tokenizer.encode)

    @cached_property
    def _affixes(self) -> tuple[list[int], list[int]]:
        return self._tokenizer.affixes()

    @cached_property
    def _spelling(self) -> TokenDecoder:
        return TokenDecoder(self._path)


def _common_start(first: bytes, second: bytes) -> bytes:
    while not second.startswith(first):
        first = first[: min(len(first) - 1, len(second))]
    return first


def _as_written(spelled: bytes, context: str) -> bytes:
    """Returns the end of the context that a token has `spelled`.

    The two differ where the tokenizer normalizes characters, or puts a space of its own before a text.
    """
    if context[-len(spelled) :].encode().endswith(spelled):
        return spelled
    characters = len(spelled.decode(errors="ignore"))
    return context[-characters:].encode() if characters else b""
