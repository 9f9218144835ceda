"""Tokenizes a text after its context, and finds which of the tokens are the text's."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..exporter.tokenizer.codec import TokenDecoder, TokenIds, Tokenizer
from .long_texts import Text, encode_joined
from .windows import Windowing

_CHARACTER_BYTES = 4  # A character takes at most this many bytes, and so tokens.


class JoinedTokens(NamedTuple):
    """The tokens of a context and its text."""

    ids: TokenIds
    context_tokens: int  # This many of the first ids are not scored.
    scored_context: bytes  # This end of the context is scored with the text, as the space of " Paris" is.


@dataclass
class ContextEncoder:
    """A tokenizer of texts that have a context."""

    tokenizer: Tokenizer
    tokenizer_file: Path
    windowing: Windowing
    affixes: tuple[list[int], list[int]]  # The protocol puts these special tokens before and after a text.
    unknown_id: int | None  # This is the token for text that the tokenizer cannot spell.

    def encode(self, context: str, text: Text) -> JoinedTokens:
        """Returns the tokens of both under the protocol's rule. A long context keeps only its end."""
        if self.windowing.protocol.start == "once":
            return self._encode_as_lm_eval(context, text)
        ids = self._encode(context, text)
        count, scored_context = self._find_boundary(context, ids) if context else (0, b"")
        if count and ids[count - 1] == self.unknown_id and self._adds_no_token(context, text, count):
            count -= 1  # One unknown token stands for the context's end and the text's start.
        window = self.windowing.window
        kept = min(count, max(window - (len(ids) - count), window // 2))
        return JoinedTokens(ids[count - kept :], kept, scored_context)

    def _find_boundary(self, context: str, ids: TokenIds) -> tuple[int, bytes]:
        """Returns how many of the joined text's `ids` hold only context, and what the next one holds of it.

        tokenizers 1.x gives no offsets. So the context is also tokenized alone. Where the two differ, the
        rest of the context is spelled out, and the joined tokens are matched against that.
        """
        alone = self._encode(context)
        shortest = min(len(alone), len(ids))
        differing = np.flatnonzero(alone[:shortest] != ids[:shortest])
        count = int(differing[0]) if len(differing) else shortest
        rest = self._decoder.spelled_bytes(alone[count:].tolist())
        ending = self._decoder.spelled_bytes(alone[-_CHARACTER_BYTES:].tolist()).decode(errors="replace")
        if not ending[-1:].isspace():
            rest += context[len(context.rstrip()) :].encode()  # Some tokenizers strip the end of a text.
        offset = 0
        while offset < len(rest) and count < len(ids):
            piece = self._decoder.spelled_bytes([ids[count]])
            if not rest.startswith(piece, offset):
                while not rest.startswith(piece, offset):
                    piece = piece[:-1]  # What remains is the context's share of the token.
                return count, _as_written(piece, context)
            offset += len(piece)
            count += 1
        return count, b""

    def _adds_no_token(self, context: str, text: Text, count: int) -> bool:
        """Tells whether the text's first character is visible, and leaves the context at `count` tokens."""
        start = text if isinstance(text, str) else bytes(text[:_CHARACTER_BYTES]).decode(errors="ignore")
        return not start[:1].isspace() and len(self._encode(context, start[:1])) == count

    def _encode_as_lm_eval(self, context: str, text: Text) -> JoinedTokens:
        """Follows lm-eval's `loglikelihood`, which gives the context's last whitespace to the text."""
        stripped = context.rstrip()
        text_ids = self._encode(context, text)
        context_ids = text_ids[:0]
        if context:
            context_ids = self._add_special_tokens(self._encode(stripped))
            text_ids = self._add_special_tokens(text_ids)[len(context_ids) :]
        if not len(context_ids):
            context_ids = np.array([self.windowing.start_token], np.int32)
            if np.array_equal(text_ids[:1], context_ids):
                text_ids = text_ids[1:]
        # lm-eval refuses a text that is longer than the window. Here it gets half a window of context.
        window = self.windowing.window
        room = window - len(text_ids) if len(text_ids) <= window else window // 2
        context_ids = context_ids[-(room + 1) :]
        whitespace = context[len(stripped) :].encode()
        return JoinedTokens(np.concatenate([context_ids, text_ids]), len(context_ids), whitespace)

    def _add_special_tokens(self, ids: TokenIds) -> TokenIds:
        if len(ids) and ids[0] == self.windowing.start_token:
            return ids  # lm-eval adds none to a text that spells its start token.
        before, after = self.affixes
        return np.concatenate([before, ids, after], dtype=np.int32, casting="unsafe")

    def _encode(self, context: str, text: Text = "") -> TokenIds:
        return encode_joined(context, text, self.tokenizer.encode)

    @cached_property
    def _decoder(self) -> TokenDecoder:
        return TokenDecoder(self.tokenizer_file)


def _as_written(spelled: bytes, context: str) -> bytes:
    """Returns the end of the context that a token has `spelled`.

    The two differ where the tokenizer normalizes characters, or puts a space of its own before a text.
    """
    if context[-len(spelled) :].encode().endswith(spelled):
        return spelled
    characters = len(spelled.decode(errors="ignore"))
    return context[-characters:].encode() if characters else b""
