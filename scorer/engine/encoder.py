"""Documents as the tokens that their windows are cut from, as the protocol has it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..exporter import Ids, Tokenizer
from . import long_texts
from .windows import Indices, Windowing

_NO_IDS = np.empty(0, np.int32)


class Encoded(NamedTuple):
    """All but `tokens` have a value for each document."""

    tokens: Ids  # of the documents, end to end
    lengths: Indices
    contexts: Indices  # tokens at the start that only condition the rest
    unsourced: Indices  # tokens at the start that are not of the text: those, or special ones
    sizes: dict[str, Indices]
    errors: list[str | None]
    texts: pa.ChunkedArray  # with any whitespace that their contexts ended in


class Encoder:
    def __init__(self, tokenizer: Tokenizer, windowing: Windowing, vocabulary: int) -> None:
        self._encode, self._windowing, self._vocabulary = tokenizer.encode, windowing, vocabulary
        self._before, self._after = tokenizer.affixes() if windowing.protocol.adds_special else ([], [])

    def __call__(self, documents: pa.Table) -> Encoded:
        texts, errors = documents["text"], documents["error"].to_pylist()
        contexts = None
        if "context" in documents.column_names:
            texts, contexts = _with_whitespace_moved(texts, documents["context"])
        sizes = pc.binary_length(texts).fill_null(0).to_numpy()
        values: Iterable[str | memoryview | None] = (
            texts.to_pylist() if sizes.max() <= long_texts.PART_BYTES else map(_text_or_bytes, texts, sizes)
        )
        ids, words = [_NO_IDS] * len(errors), np.zeros(len(errors), np.int64)
        unscored, unsourced = np.zeros_like(words), np.zeros_like(words)
        for row, text in enumerate(values):
            try:
                if text:
                    ids[row], words[row] = self._plain(text)
                if len(ids[row]) and (contexts or self._windowing.protocol.adds_special):
                    ids[row], unscored[row], unsourced[row] = self._framed(
                        ids[row], contexts[row] if contexts else ""
                    )
            except MemoryError:
                raise
            except Exception as error:  # tokenizers 0.2x raises Exception itself.
                ids[row], errors[row] = _NO_IDS, f"the tokenizer failed: {error}"
        if (tokens := np.concatenate(ids) if len(ids) > 1 else ids[0]).max(initial=0) >= self._vocabulary:
            tokens = self._drop_unknown(ids, errors)
        if self._windowing.protocol.empty_words:
            ends = (pc.utf8_slice_codeunits(texts, *place) for place in ((0, 1), (-1,)))
            words += sum(pc.utf8_is_space(each).fill_null(False).to_numpy().astype(np.int64) for each in ends)
        counts = {"bytes": sizes, "chars": pc.utf8_length(texts).fill_null(0).to_numpy(), "words": words}
        return Encoded(tokens, np.array(list(map(len, ids))), unscored, unsourced, counts, errors, texts)

    def _plain(self, text: str | memoryview) -> tuple[Ids, int]:
        """The ids, and the number of words."""
        if isinstance(text, str):
            return self._encode(text), len(text.split())
        return long_texts.encode_in_parts(text, self._encode), long_texts.count_words(long_texts.parts(text))

    def _framed(self, ids: Ids, context: str) -> tuple[Ids, int, int]:
        """The text's ids among the others; and the counts for `contexts` and `unsourced`."""
        window, start = self._windowing.window, self._windowing.start_token
        before, after = self._before, self._after
        if (once := self._windowing.protocol.start == "once") and ids[0] == start:
            before, after = [], []  # The harness adds none to a text that spells its prefix.
        given = self._encode(context) if context else _NO_IDS
        given = given[max(len(given) - max(window - len(ids), window // 2), 0) :]
        lead = np.concatenate([[start] * once, before, given])
        whole = np.concatenate([lead, ids, after], dtype=np.int32, casting="unsafe")
        return whole, len(lead) if len(given) else 0, len(lead)

    def _drop_unknown(self, ids: list[Ids], errors: list[str | None]) -> Ids:
        """Fails the documents with a token that the model lacks. Returns the tokens of the others."""
        for row, highest in enumerate([each.max(initial=0) for each in ids]):
            if highest >= self._vocabulary:
                errors[row] = (
                    f"the tokenizer gave the id {highest}, but the model has {self._vocabulary} tokens"
                )
                ids[row] = _NO_IDS
        return np.concatenate(ids)


def _with_whitespace_moved(
    texts: pa.ChunkedArray, contexts: pa.ChunkedArray
) -> tuple[pa.ChunkedArray, list[str]]:
    """A word's token begins with the space before it, so that goes with the text."""
    whole = [each or "" for each in contexts.to_pylist()]
    bare = [each.rstrip() for each in whole]
    moved = [text and a[len(b) :] + text for text, a, b in zip(texts.to_pylist(), whole, bare, strict=True)]
    return pa.chunked_array([moved], pa.large_string()), bare


def _text_or_bytes(text: pa.Scalar, size: int) -> str | memoryview | None:
    """A long text stays the UTF-8 that it is."""
    return memoryview(text.as_buffer()).cast("B") if size > long_texts.PART_BYTES else text.as_py()
