"""Documents as the tokens that their windows are cut from, as the protocol has it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..exporter import Bundle, TokenIds, Tokenizer, UnknownTextFinder
from . import long_texts
from .contexts import Contexts
from .windows import Indices, Windowing

_NO_IDS = np.empty(0, np.int32)


class Encoded(NamedTuple):
    """All but `tokens` have a value for each document."""

    tokens: TokenIds  # of the documents, end to end
    lengths: Indices
    contexts: Indices  # tokens at the start that only condition the rest
    unsourced: Indices  # tokens at the start that are not of the text: those, or special ones
    sizes: dict[str, Indices]
    has_unknown: NDArray[np.bool_]  # The tokenizer could not spell some of the text.
    errors: list[str | None]
    texts: pa.ChunkedArray  # with any end of their contexts that is scored with them


class Encoder:
    def __init__(
        self, tokenizer: Tokenizer, windowing: Windowing, bundle: Bundle, finds_unknown: bool
    ) -> None:
        """With `finds_unknown`, each text is searched for what the tokenizer cannot spell."""
        self._encode = tokenizer.encode
        self._windowing = windowing
        self._vocabulary = bundle.manifest.vocabulary
        self._before, self._after = tokenizer.affixes() if windowing.protocol.adds_special else ([], [])
        self._coverage = UnknownTextFinder(tokenizer, bundle.tokenizer) if finds_unknown else None
        unknown_id = self._coverage.unknown_id if self._coverage else None
        self._contexts = Contexts(tokenizer, bundle.tokenizer, windowing, unknown_id)

    def __call__(self, documents: pa.Table) -> Encoded:
        texts, errors = documents["text"], documents["error"].to_pylist()
        contexts = documents["context"].to_pylist() if "context" in documents.column_names else None
        sizes = pc.binary_length(texts).fill_null(0).to_numpy()
        values: Iterable[str | memoryview | None] = (
            texts.to_pylist() if sizes.max() <= long_texts.PART_BYTES else map(_text_or_bytes, texts, sizes)
        )
        ids, words = [_NO_IDS] * len(errors), np.zeros(len(errors), np.int64)
        unscored, unsourced = np.zeros_like(words), np.zeros_like(words)
        has_unknown = np.zeros(len(errors), bool)
        shared = [b""] * len(errors)
        for row, text in enumerate(values):
            if not text:
                continue
            try:
                if contexts:
                    conditioned = self._contexts.condition(contexts[row] or "", text)
                    ids[row], shared[row] = conditioned.ids, conditioned.shared
                    unscored[row] = unsourced[row] = conditioned.context_tokens
                else:
                    ids[row] = self._plain(text)
                    if self._windowing.protocol.adds_special and len(ids[row]):
                        ids[row], unsourced[row] = self._framed(ids[row])
                words[row] = _count_words(text)
                if self._coverage:
                    scored = ids[row][unsourced[row] :]
                    has_unknown[row] = self._misses(self._coverage, text, scored, bool(contexts))
            except MemoryError:
                raise
            except Exception as error:  # tokenizers 0.2x raises Exception itself.
                ids[row], errors[row] = _NO_IDS, f"the tokenizer failed: {error}"
        if (tokens := np.concatenate(ids) if len(ids) > 1 else ids[0]).max(initial=0) >= self._vocabulary:
            tokens = self._drop_unknown(ids, errors)
        if contexts:
            sizes = sizes + [len(end) for end in shared]
            # A token may hold only the last bytes of a character.
            shared_texts = pa.array([end.decode(errors="ignore") for end in shared], texts.type)
            texts = pc.binary_join_element_wise(shared_texts, texts, pa.scalar("", texts.type))
        if self._windowing.protocol.empty_words:
            ends = (pc.utf8_slice_codeunits(texts, *place) for place in ((0, 1), (-1,)))
            words += sum(pc.utf8_is_space(each).fill_null(False).to_numpy().astype(np.int64) for each in ends)
        counts = {"bytes": sizes, "chars": pc.utf8_length(texts).fill_null(0).to_numpy(), "words": words}
        lengths = np.array(list(map(len, ids)))
        return Encoded(tokens, lengths, unscored, unsourced, counts, has_unknown, errors, texts)

    def _plain(self, text: str | memoryview) -> TokenIds:
        return self._encode(text) if isinstance(text, str) else long_texts.encode_in_parts(text, self._encode)

    def _framed(self, ids: TokenIds) -> tuple[TokenIds, int]:
        """Returns the text's ids among the protocol's special tokens, and how many of those come first."""
        start = self._windowing.start_token
        before, after = self._before, self._after
        if (once := self._windowing.protocol.start == "once") and ids[0] == start:
            before, after = [], []  # The harness adds none to a text that spells its prefix.
        lead = np.concatenate([[start] * once, before])
        return np.concatenate([lead, ids, after], dtype=np.int32, casting="unsafe"), len(lead)

    def _misses(
        self, coverage: UnknownTextFinder, text: str | memoryview, scored: TokenIds, has_context: bool
    ) -> bool:
        """Tells whether the `scored` tokens fail to spell some of the text."""
        return (
            coverage.has_unknown_token(scored)
            or coverage.drops_a_character([text] if isinstance(text, str) else long_texts.parts(text))
            # Under lm-eval's rule, the text's unknown start may lie in a context's last unknown token.
            or (has_context and coverage.has_unknown_token(self._plain(text)))
        )

    def _drop_unknown(self, ids: list[TokenIds], errors: list[str | None]) -> TokenIds:
        """Fails the documents with a token that the model lacks. Returns the tokens of the others."""
        for row, highest in enumerate([each.max(initial=0) for each in ids]):
            if highest >= self._vocabulary:
                errors[row] = (
                    f"the tokenizer gave the id {highest}, but the model has {self._vocabulary} tokens"
                )
                ids[row] = _NO_IDS
        return np.concatenate(ids)


def _count_words(text: str | memoryview) -> int:
    return len(text.split()) if isinstance(text, str) else long_texts.count_words(long_texts.parts(text))


def _text_or_bytes(text: pa.Scalar, size: int) -> str | memoryview | None:
    """A long text stays the UTF-8 that it is."""
    return memoryview(text.as_buffer()).cast("B") if size > long_texts.PART_BYTES else text.as_py()
