"""Tokenizes documents as the protocol asks, and counts their bytes, characters and words."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..conversations import IS_CONVERSATION, Conversation, ConversationError, has_conversations
from ..exporter import Bundle
from ..exporter.tokenizer.codec import TokenIds, Tokenizer
from ..exporter.tokenizer.unknown_text import UnknownTextFinder
from . import long_texts
from .chat.model import ChatModel
from .contexts import ContextEncoder
from .long_texts import Text
from .windows import NO_TOKEN, Indices, Windowing, starts_of

_NO_IDS = np.empty(0, np.int32)


class EncodedDocuments(NamedTuple):
    """The `tokens` of some documents, end to end. Every other field has a value for each document."""

    tokens: TokenIds
    lengths: Indices
    context_tokens: Indices  # This many tokens at the start only condition the rest.
    other_tokens: Indices  # This many are not the text's: special tokens, a context, or a turn's prompt.
    sizes: dict[str, Indices]  # These are the text's bytes, chars and words.
    has_unknown: NDArray[np.bool_]  # The tokenizer could not spell some of the text.
    errors: list[str | None]
    texts: pa.ChunkedArray  # A text includes any end of its context that is scored with it.
    # A conversation's first token is not among `tokens`, since it takes the place of the start token.
    first_inputs: Indices
    turns: dict[int, Indices]  # For each conversation, this has the start and the end of its scored turns.

    def scored_spans(self) -> Indices:
        """Returns (document, start, end) in `tokens` for each scored turn, and for each plain text."""
        documents = np.setdiff1d(np.flatnonzero(self.lengths), list(self.turns))
        spans = [np.stack([documents, self.context_tokens[documents], self.lengths[documents]], axis=1)]
        spans += [np.insert(turns, 0, row, axis=1) for row, turns in self.turns.items() if self.lengths[row]]
        joined = np.concatenate(spans).astype(np.int64)
        joined[:, 1:] += starts_of(self.lengths)[joined[:, :1]]
        return joined


class Encoder:
    """A tokenizer of tables. Unless it `encodes_any_text`, it also finds the text that has no token."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        windowing: Windowing,
        bundle: Bundle,
        encodes_any_text: bool,
        chat: ChatModel,
    ) -> None:
        self._chat = chat
        self._has_start_token = windowing.first_input is not None
        self._encode = tokenizer.encode
        self._protocol = windowing.protocol
        self._start_once = [windowing.start_token or 0] if self._protocol.start == "once" else []
        self._vocabulary = bundle.manifest.vocabulary
        self._affixes = tokenizer.affixes() if self._protocol.adds_special else ([], [])
        self._unknown = None if encodes_any_text else UnknownTextFinder(tokenizer, bundle.tokenizer)
        unknown_id = self._unknown.unknown_id if self._unknown else None
        self._contexts = ContextEncoder(tokenizer, bundle.tokenizer, windowing, self._affixes, unknown_id)

    def encode(self, documents: pa.Table) -> EncodedDocuments:
        """Tokenizes each document. One that fails gets an error and no tokens."""
        texts = documents["text"]
        errors = documents["error"].to_pylist()
        contexts = documents["context"].to_pylist() if "context" in documents.column_names else None
        text_bytes = pc.binary_length(texts).fill_null(0).to_numpy()
        ids = [_NO_IDS] * len(texts)
        scored_context = [b""] * len(texts)
        words, context_tokens, other_tokens = np.zeros((3, len(texts)), np.int64)
        has_unknown = np.zeros(len(texts), bool)
        first_inputs = np.full(len(texts), NO_TOKEN)
        turns: dict[int, Indices] = {}
        contents: dict[int, str] = {}
        is_conversation = documents[IS_CONVERSATION].to_pylist() if has_conversations(documents) else None
        for row, text in enumerate(_python_texts(texts, text_bytes)):
            if not text:
                continue
            try:
                if is_conversation and is_conversation[row]:
                    if contexts and contexts[row]:
                        raise ConversationError("a conversation takes no context")
                    ids[row], first_inputs[row], turns[row], scored = self._encode_conversation(texts[row])
                    contents[row] = "".join(scored)
                    words[row] = sum(map(long_texts.count_words, scored))
                    other_tokens[row] = len(ids[row]) - np.diff(turns[row]).sum()
                    has_unknown[row] = self._has_unknown_part(scored)
                    continue
                if contexts:
                    joined = self._contexts.encode(contexts[row] or "", text)
                    ids[row], context_tokens[row], scored_context[row] = joined
                    other_tokens[row] = joined.context_tokens
                else:
                    ids[row] = self._encode_text(text)
                    if self._protocol.adds_special and len(ids[row]):
                        ids[row], other_tokens[row] = self._add_special_tokens(ids[row])
                words[row] = long_texts.count_words(text)
                has_unknown[row] = self._has_unknown(text, ids[row][other_tokens[row] :], bool(contexts))
            except MemoryError:
                raise
            except ConversationError as error:
                errors[row] = str(error)
            except Exception as error:  # tokenizers 0.2x raises Exception itself.
                ids[row] = _NO_IDS
                errors[row] = f"the tokenizer failed: {error}"
        tokens = self._join_valid(ids, errors)

        if contents:
            replaced = np.isin(np.arange(len(texts)), list(contents))
            texts = pc.replace_with_mask(texts, pa.array(replaced), pa.array(contents.values(), texts.type))
            text_bytes = pc.binary_length(texts).fill_null(0).to_numpy()
        if contexts:
            text_bytes = text_bytes + [len(end) for end in scored_context]
            # A token may hold only the last bytes of a character.
            context_ends = pa.array([end.decode(errors="ignore") for end in scored_context], texts.type)
            texts = pc.binary_join_element_wise(context_ends, texts, pa.scalar("", texts.type))
        if self._protocol.empty_words:
            for edge in (pc.utf8_slice_codeunits(texts, 0, 1), pc.utf8_slice_codeunits(texts, -1)):
                words[pc.utf8_is_space(edge).fill_null(False).to_numpy()] += 1
        sizes = {"bytes": text_bytes, "chars": pc.utf8_length(texts).fill_null(0).to_numpy(), "words": words}
        lengths = np.array(list(map(len, ids)))
        return EncodedDocuments(
            tokens=tokens,
            lengths=lengths,
            context_tokens=context_tokens,
            other_tokens=other_tokens,
            sizes=sizes,
            has_unknown=has_unknown,
            errors=errors,
            texts=texts,
            first_inputs=first_inputs,
            turns=turns,
        )

    def _encode_conversation(self, text: pa.Scalar) -> tuple[TokenIds, int, Indices, list[str]]:
        """Returns the tokens, the one that stands in for the start token, the turns and their contents."""
        ids, spans, contents = self._chat.encode(Conversation(text.as_py()))
        if self._has_start_token and len(ids):
            return ids[1:], int(ids[0]), spans - 1, contents
        return ids, NO_TOKEN, spans, contents

    def _encode_text(self, text: Text) -> TokenIds:
        return self._encode(text) if isinstance(text, str) else long_texts.encode_in_parts(text, self._encode)

    def _add_special_tokens(self, ids: TokenIds) -> tuple[TokenIds, int]:
        """Returns the text's ids among the protocol's special tokens, and how many of those come first."""
        before, after = self._affixes
        if self._start_once and ids[0] == self._start_once[0]:
            before = after = []  # lm-eval adds no others to a text that spells its start token.
        prefix = self._start_once + before
        return np.concatenate([prefix, ids, after], dtype=np.int32, casting="unsafe"), len(prefix)

    def _has_unknown(self, text: Text, scored_ids: TokenIds, has_context: bool) -> bool:
        """Tells whether the scored tokens fail to spell some of the text."""
        return self._unknown is not None and (
            self._unknown.has_unknown_token(scored_ids)
            or self._unknown.drops_a_character(long_texts.parts(text))
            # Under lm-eval's rule, the text's unknown start may lie in a context's last unknown token.
            or (has_context and self._unknown.has_unknown_token(self._encode_text(text)))
        )

    def _has_unknown_part(self, parts: list[str]) -> bool:
        """Tells whether the tokenizer fails to spell some of a conversation's scored contents."""
        if self._unknown is None:
            return False
        return any(self._has_unknown(part, self._encode(part), has_context=False) for part in parts)

    def _join_valid(self, ids: list[TokenIds], errors: list[str | None]) -> TokenIds:
        """Returns the documents' tokens end to end, after failing each that has one that the model lacks."""
        tokens = np.concatenate(ids) if len(ids) > 1 else ids[0]
        if tokens.max(initial=0) < self._vocabulary:
            return tokens
        for row, document_ids in enumerate(ids):
            largest = document_ids.max(initial=0)
            if largest >= self._vocabulary:
                ids[row] = _NO_IDS
                errors[row] = (
                    f"the tokenizer gave the id {largest}, but the model has {self._vocabulary} tokens"
                )
        return np.concatenate(ids)


def _python_texts(texts: pa.ChunkedArray, text_bytes: Indices) -> Iterable[Text | None]:
    """Returns the texts as strings, but each long one as the UTF-8 that it already is."""
    if text_bytes.max() <= long_texts.PART_BYTES:
        return cast(list[str | None], texts.to_pylist())
    return (
        memoryview(text.as_buffer()).cast("B") if size > long_texts.PART_BYTES else text.as_py()
        for text, size in zip(texts, text_bytes, strict=True)
    )
