"""Tokenizes a conversation as `apply_chat_template` does, and finds the tokens that are to be scored."""

import re
from datetime import date
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...conversations import Conversation, ConversationError, text_of
from ...exporter.tokenizer.chat_template import ChatTemplate
from ...exporter.tokenizer.codec import TokenDecoder, TokenIds, Tokenizer
from ..long_texts import encode_joined
from ..windows import Indices
from .rendering import ESCAPE, Renderer, any_of
from .turns import Span, TurnFinder

# Some tokenizers do not call their roles' markers special, such as DeepSeek's for the user and the assistant.
_ROLE_NAME = re.compile(r"^[<\[].*(user|assistant|system)", re.IGNORECASE)
_WHITESPACE = b" \t\n\r\v\f"
_IS_VISIBLE = np.array([byte not in _WHITESPACE for byte in range(256)])


class EncodedConversation(NamedTuple):
    """A conversation's tokens, and those that are scored."""

    ids: TokenIds
    spans: Indices  # [scored turns, 2], the start and the end of each in `ids`
    contents: list[str]  # These are the scored texts, without the template's own.


class ChatEncoder:
    """A tokenizer of conversations. `turns` is the option of that name. Raises ConversationError."""

    def __init__(self, template: ChatTemplate, tokenizer_file: Path, turns: str, today: date) -> None:
        self._tokenizer_file = tokenizer_file
        self._tokenizer = Tokenizer(tokenizer_file, matches_special=True)
        self._decoder = TokenDecoder(tokenizer_file)
        self._turns = turns
        added = {text: is_special for text, is_special in self._decoder.added_tokens.items() if text.strip()}
        special_tokens = any_of(text for text in added if added[text])
        self._markers = {text for text in added if added[text] or _ROLE_NAME.search(text)}
        self._render = Renderer(template, today, any_of(self._markers))
        self._finder = TurnFinder(self._render, any_of(added), special_tokens)

    def encode(self, conversation: Conversation) -> EncodedConversation:
        """Returns the conversation's tokens. It has no span if the assistant never speaks."""
        turns, tools = conversation.parts()
        answers = [index for index, turn in enumerate(turns) if turn["role"] == "assistant"]
        if not turns or not (answers or self._turns == "all"):
            return EncodedConversation(np.empty(0, np.int32), np.empty((0, 2), np.int64), [])
        prompts = [text_of(turn) for turn in turns if turn["role"] != "assistant"]
        turns = list(map(self._render.in_accepted_form, turns))
        turns, tools, text = self._render.escaped(turns, tools, conversation)
        spans = self._finder.find(turns, tools, text)
        if self._turns == "last":
            answers = answers[-1:]
            spans = [span for span in spans if span.turn == answers[0]]
        if not spans and self._turns != "all" and any(_says_something(turns[index]) for index in answers):
            raise ConversationError("the chat template leaves out what the assistant says")
        ids = self._encode(text)
        contents = [text[span.start : span.content_end].replace(ESCAPE, "") for span in spans]
        if self._turns == "all":
            return EncodedConversation(ids, np.array([[1, max(len(ids), 1)]]), prompts + contents)
        return EncodedConversation(ids, self._token_spans(text, spans, ids), contents)

    def _encode(self, text: str) -> TokenIds:
        tokenizer = self._escaping_tokenizer if ESCAPE in text else self._tokenizer
        return encode_joined("", text, tokenizer.encode)

    @cached_property
    def _escaping_tokenizer(self) -> Tokenizer:
        return Tokenizer.with_escape(self._tokenizer_file, self._markers, ESCAPE)

    def _token_spans(self, text: str, spans: list[Span], ids: TokenIds) -> Indices:
        """Returns the tokens that hold a character of each span.

        tokenizers 1.x gives no offsets, so the tokens are spelled out. A tokenizer may add or swallow white
        space, so a place is known by the number of visible bytes before it, and by the white space beside it.
        """
        token_bytes = self._decoder.bytes_of_each(ids.tolist())
        lengths = np.array(list(map(len, token_bytes)), np.int64)
        token_ends = np.cumsum(lengths)
        spelled = np.frombuffer(b"".join(token_bytes), np.uint8)
        # Between the visible bytes r - 1 and r, white space reaches from visible[r] + 1 to visible[r + 1].
        visible = np.concatenate([[-1], np.flatnonzero(_IS_VISIBLE[spelled]), [len(spelled)]])

        edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(text)]
        texts = [text[start:end] for start, end in pairwise(edges)]
        pieces = [piece.replace(ESCAPE, "").encode() for piece in texts]
        if _visible(b"".join(pieces)) != spelled[visible[1:-1]].tobytes():  # It has normalized characters.
            pieces = self._as_spelled(texts, pieces)
        ranks = np.cumsum([len(_visible(piece)) for piece in pieces])
        if ranks[-1] != len(visible) - 2:
            raise ConversationError(
                "the tokenizer changes the text so that the turns' tokens cannot be found"
            )

        places = []
        for index, piece in enumerate(pieces[1::2]):
            before = ranks[2 * index]
            after = ranks[2 * index + 1]
            start = max(visible[before] + 1, visible[before + 1] - len(piece) + len(piece.lstrip()))
            end = min(visible[after + 1], visible[after] + 1 + len(piece) - len(piece.rstrip()))
            places.append((start, end))
        starts, ends = np.array(places, np.int64).reshape(-1, 2).T
        last = np.searchsorted(token_ends - lengths, ends)
        # Nothing comes before the first token to predict it from, and no token is in two spans.
        first = np.maximum(np.searchsorted(token_ends, starts, "right"), np.append(1, last)[:-1])
        token_spans: Indices = np.stack([first, last], axis=1)[first < last]
        return token_spans

    def _as_spelled(self, texts: list[str], pieces: list[bytes]) -> list[bytes]:
        """Returns the pieces with their own white space at the ends, and their tokens' bytes between."""
        respelled = []
        for text, piece in zip(texts, pieces, strict=True):
            before, _, after = piece.partition(piece.strip()) if piece.strip() else (piece, b"", b"")
            core = self._decoder.spelled_bytes(self._encode(text).tolist()).strip()
            respelled.append(before + core + after)
        return respelled


def _visible(text: bytes) -> bytes:
    return text.translate(None, _WHITESPACE)


def _says_something(turn: dict[str, object]) -> bool:
    return "tool_calls" in turn or bool(text_of(turn).strip())
