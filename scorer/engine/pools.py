"""A pool is the run of documents whose windows are sorted and batched together."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..exporter import Ids
from ..metrics import ratio_columns
from .batches import Batch, assemble, group
from .session import LogProbs
from .windows import Indices, Windowing

NOT_FINITE = "the model gave NaN or infinity"

_ROW_BYTES = 16  # What a row counts for beside its text, so that empty ones fill a pool too.
_WORD_CHUNK = 1 << 20


def regroup(documents: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `size` bytes of text."""
    held: list[pa.RecordBatch] = []
    room = size
    for batch in documents:
        ends = np.cumsum(pc.binary_length(batch["text"]).fill_null(0).to_numpy() + _ROW_BYTES)
        start, used = 0, 0
        while (last := int(np.searchsorted(ends, used + room))) < len(ends):
            yield pa.Table.from_batches([*held, batch[start : last + 1]])
            held, room, start, used = [], size, last + 1, int(ends[last])
        if start < len(ends):
            held.append(batch[start:])
            room -= int(ends[-1]) - used
    if held:
        yield pa.Table.from_batches(held)


class Pool:
    """Tokenizes `documents`, hands out their batches, and sums the results by document."""

    def __init__(
        self,
        documents: pa.Table,
        encode: Callable[[str], Ids],
        vocabulary: int,
        windowing: Windowing,
        budget: int,
    ) -> None:
        self._others = documents.drop_columns(["text", "error"])
        self._errors: list[str | None] = documents["error"].to_pylist()
        self._start_token = windowing.start_token
        texts = [text or "" for text in documents["text"].to_pylist()]
        self._sizes = {
            "bytes": pc.binary_length(documents["text"]).fill_null(0).to_numpy(),
            "chars": np.array([len(text) for text in texts]),
            "words": np.array([count_words(text) for text in texts]),
        }
        ids = [self._encoded(row, text, encode, vocabulary) for row, text in enumerate(texts)]
        self._tokens = np.concatenate(ids)
        self._windows = windowing.cut(np.array([len(each) for each in ids]))
        self._nll = np.zeros(len(self._windows.start))
        self._scored = self._windows.end - self._windows.first_scored
        self.groups = group(self._windows.end - self._windows.start, budget)
        self.bytes_per_token = float(self._sizes["bytes"].sum() / max(self._scored.sum(), 1))

    def batch(self, chosen: Indices) -> Batch:
        return assemble(self._tokens, self._windows, chosen, self._start_token)

    def record(self, chosen: Indices, log_probs: LogProbs) -> None:
        counts = self._scored[chosen]
        with np.errstate(invalid="ignore"):
            self._nll[chosen] = -np.add.reduceat(log_probs.astype(np.float64), np.cumsum(counts) - counts)

    def scores(self) -> pa.Table:
        """The documents' other columns, then their scores. Call it once every batch is recorded."""
        rows = len(self._errors)
        nll = np.bincount(self._windows.document, self._nll, rows).astype(np.float64)
        tokens = np.bincount(self._windows.document, self._scored, rows).astype(np.int64)
        for row in np.flatnonzero(~np.isfinite(nll)):
            self._errors[row] = NOT_FINITE
        failed = np.array([error is not None for error in self._errors])
        ok = ~failed & (tokens > 0)
        # With no start token the first token goes unscored, and with it an unknown share of the text.
        unknown = ok & (self._start_token is None)
        nll = np.where(ok, nll, 0.0)
        columns = {
            "status": pa.array(np.select([ok, failed], ["ok", "error"], "empty"), pa.string()),
            "error": pa.array(self._errors, pa.string()),
            "tokens": pa.array(tokens * ok),
            **{unit: pa.array(sizes * ok, pa.int64(), unknown) for unit, sizes in self._sizes.items()},
            "nll": pa.array(nll),
        }
        columns |= ratio_columns(nll, columns["tokens"], columns["bytes"])
        return pa.table({name: self._others[name] for name in self._others.column_names} | columns)

    def _encoded(self, row: int, text: str, encode: Callable[[str], Ids], vocabulary: int) -> Ids:
        if text:
            try:
                ids = encode(text)
            except Exception as error:  # tokenizers 0.2x raises Exception itself.
                self._errors[row] = f"the tokenizer failed: {error}"
            else:
                if (highest := ids.max(initial=0)) < vocabulary:
                    return ids
                self._errors[row] = (
                    f"the tokenizer gave the id {highest}, but the model has {vocabulary} tokens"
                )
        return np.empty(0, np.int32)


def count_words(text: str) -> int:
    """len(text.split()), without a list of all the words of a huge text."""
    words = 0
    for start in range(0, len(text), _WORD_CHUNK):
        continues_a_word = start > 0 and not text[start - 1].isspace() and not text[start].isspace()
        words += len(text[start : start + _WORD_CHUNK].split()) - continues_a_word
    return words
