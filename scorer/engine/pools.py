"""A pool is the run of documents whose windows are sorted and batched together."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..exporter import Ids
from ..metrics import ratio_columns
from . import long_texts
from .batches import Batch, assemble
from .session import LogProbs
from .windows import Indices, Windowing

NOT_FINITE = "the model gave NaN or infinity"

_ROW_BYTES = 16  # What a row counts for beside its text, so that empty ones fill a pool too.
_STATUSES = pa.array(["empty", "ok", "error"])
_NO_IDS = np.empty(0, np.int32)


def regroup(documents: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `size` bytes of text. A larger document has a table to itself."""
    held: list[pa.RecordBatch] = []
    room = size
    for batch in documents:
        ends = np.cumsum(pc.binary_length(batch["text"]).fill_null(0).to_numpy() + _ROW_BYTES)
        start, used = 0, 0
        while (last := int(np.searchsorted(ends, used + room))) < len(ends):
            if (held or last > start) and ends[last] - (ends[last - 1] if last else 0) > size:
                last -= 1
            yield pa.Table.from_batches([*held, batch[start : last + 1]])
            held, room, start, used = [], size, last + 1, int(ends[last]) if last >= 0 else 0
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
        group: Callable[[Indices], list[Indices]],
    ) -> None:
        self._others = documents.drop_columns(["text", "error"])
        self._errors = np.array(documents["error"].to_pylist(), object)
        self._start_token = windowing.start_token
        texts = documents["text"]
        sizes = pc.binary_length(texts).fill_null(0).to_numpy()
        values: Iterable[str | memoryview | None] = (
            texts.to_pylist() if sizes.max() <= long_texts.PART_BYTES else map(_text_or_bytes, texts, sizes)
        )
        ids, words = zip(*(self._encoded(row, text, encode) for row, text in enumerate(values)), strict=True)
        self._sizes = {
            "bytes": sizes,
            "chars": pc.utf8_length(texts).fill_null(0).to_numpy(),
            "words": np.array(words),
        }
        lengths = np.array(list(map(len, ids)))
        self._tokens = np.concatenate(ids) if len(ids) > 1 else ids[0]
        if self._tokens.max(initial=0) >= vocabulary:
            lengths = self._drop_unknown(ids, lengths, vocabulary)
        self._windows = windowing.cut(lengths)
        self._nll = np.zeros(len(self._windows.start))
        self._scored = self._windows.end - self._windows.first_scored
        self._pending = np.ones(len(self._nll), bool)  # by window
        self._given = np.zeros(len(documents), bool)  # by document
        self.groups = group(self._windows.end - self._windows.start)
        self.bytes_per_token = float(sizes.sum() / max(self._scored.sum(), 1))

    def batch(self, chosen: Indices) -> Batch:
        return assemble(self._tokens, self._windows, chosen, self._start_token)

    def record(self, chosen: Indices, log_probs: LogProbs) -> None:
        counts = self._scored[chosen]
        with np.errstate(invalid="ignore"):
            self._nll[chosen] = -np.add.reduceat(log_probs.astype(np.float64), counts.cumsum() - counts)
        self._pending[chosen] = False

    def finished(self) -> pa.Table | None:
        """The other columns, then the scores, of the documents finished since the last call."""
        ready = ~self._given
        ready[self._windows.document[self._pending]] = False
        if not ready.any():
            return None
        self._given |= ready
        nll = np.bincount(self._windows.document, self._nll, len(ready))[ready].astype(np.float64)
        tokens = np.bincount(self._windows.document, self._scored, len(ready))[ready].astype(np.int64)
        errors = pa.array(np.where(np.isfinite(nll), self._errors[ready], NOT_FINITE), pa.string())
        failed = errors.is_valid().to_numpy(zero_copy_only=False)
        ok = ~failed & (tokens > 0)
        # With no start token the first token goes unscored, and with it an unknown share of the text.
        unknown = ok & (self._start_token is None)
        nll = np.where(ok, nll, 0.0)
        columns = {
            "status": _STATUSES.take(ok + 2 * failed),
            "error": errors,
            "tokens": pa.array(tokens * ok),
            **{unit: pa.array(sizes[ready] * ok, pa.int64(), unknown) for unit, sizes in self._sizes.items()},
            "nll": pa.array(nll),
        }
        columns |= ratio_columns(nll, columns["tokens"], columns["bytes"])
        others = self._others if ready.all() or not self._others.num_columns else self._others.filter(ready)
        return pa.table({name: others[name] for name in others.column_names} | columns)

    def _encoded(
        self, row: int, text: str | memoryview | None, encode: Callable[[str], Ids]
    ) -> tuple[Ids, int]:
        """The ids, and the number of words."""
        try:
            if isinstance(text, memoryview):
                return long_texts.encode_in_parts(text, encode), long_texts.count_words(
                    long_texts.parts(text)
                )
            if text:
                return encode(text), len(text.split())
        except MemoryError:
            raise
        except Exception as error:  # tokenizers 0.2x raises Exception itself.
            self._errors[row] = f"the tokenizer failed: {error}"
        return _NO_IDS, 0

    def _drop_unknown(self, ids: Sequence[Ids], lengths: Indices, vocabulary: int) -> Indices:
        """Fails the documents with a token that the model lacks. Returns the new lengths."""
        highest = np.array([each.max(initial=0) for each in ids])
        for row in np.flatnonzero(highest >= vocabulary):
            self._errors[row] = (
                f"the tokenizer gave the id {highest[row]}, but the model has {vocabulary} tokens"
            )
        self._tokens = self._tokens[np.repeat(highest < vocabulary, lengths)]
        return np.where(highest < vocabulary, lengths, 0)


def _text_or_bytes(text: pa.Scalar, size: int) -> str | memoryview | None:
    """A long text stays the UTF-8 that it is."""
    return memoryview(text.as_buffer()).cast("B") if size > long_texts.PART_BYTES else text.as_py()
