"""A pool is a run of documents, some seconds of work, whose windows are sorted and batched together."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..metrics import ratio_columns
from .batches import Batch, LogProbs, assemble_batch
from .columns import INPUT_COLUMNS, WINDOWS_SCHEMA, TokenColumns
from .tokenize import EncodedDocuments
from .windows import Indices, Windowing, starts_of

NOT_FINITE = "the model gave NaN or infinity"

_ROW_BYTES = 16  # A row counts for this much beside its text, so that empty ones fill a pool too.


def split_into_pools(documents: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Yields the same rows in tables that each end with the row that brings them to `size` bytes of text.

    A row of more than `size` has a table to itself. With a size of 100, rows of 60, 60, 30, 500 and 30 bytes
    make the pools [60, 60], [30], [500] and [30].
    """
    pool: list[pa.RecordBatch] = []
    room = size
    for batch in documents:
        row_bytes = np.full(len(batch), _ROW_BYTES)
        for name in {"text", "context"}.intersection(batch.column_names):
            row_bytes += pc.binary_length(batch[name]).fill_null(0).to_numpy()
        bytes_before = np.append(0, np.cumsum(row_bytes))  # [rows + 1]
        start = 0
        while bytes_before[-1] - bytes_before[start] >= room:
            end = int(np.searchsorted(bytes_before, bytes_before[start] + room))
            if row_bytes[end - 1] > size and (pool or end - start > 1):
                end -= 1  # The large row is left for the next pool.
            yield pa.Table.from_batches([*pool, batch[start:end]])
            pool = []
            room = size
            start = end
        if start < len(batch):
            pool.append(batch[start:])
            room -= int(bytes_before[-1] - bytes_before[start])
    if pool:
        yield pa.Table.from_batches(pool)


class Pool:
    """The batches of some documents, and the sums of their results by document."""

    def __init__(
        self,
        documents: pa.Table,
        encoded: EncodedDocuments,
        windowing: Windowing,
        group_windows: Callable[[Indices], list[Indices]],
        token_columns: TokenColumns,
    ) -> None:
        self._labels = documents.drop_columns(set(INPUT_COLUMNS).intersection(documents.column_names))
        self._encoded = encoded
        self._token_columns = token_columns
        self._first_input = windowing.first_input
        self._keeps_windows = windowing.protocol.unit != "document"
        self._errors = np.array(encoded.errors, object)  # [documents]
        if windowing.protocol.drops_remainder:
            too_short = (encoded.lengths > 0) & (encoded.lengths < windowing.window)
            self._errors[too_short] = f"the text is shorter than one window of {windowing.window} tokens"
        self._is_taken = np.zeros(len(documents), bool)  # [documents]
        self._windows = windowing.cut(encoded.lengths, encoded.context_tokens)
        self._scored_tokens = self._windows.end - self._windows.first_scored  # [windows]
        self._nll = np.zeros(len(self._scored_tokens))  # [windows]
        self._is_pending = np.ones(len(self._scored_tokens), bool)  # [windows]
        kept_tokens = len(encoded.tokens) if token_columns.schema else 0
        self._outputs = np.full((kept_tokens, 3 if token_columns.has_signals else 1), np.nan, np.float32)
        self.groups = group_windows(self._windows.end - self._windows.start)
        self.bytes_per_token = float(encoded.sizes["bytes"].sum() / max(self._scored_tokens.sum(), 1))

    def tagged_batches(self) -> Iterator[tuple[tuple["Pool", Indices | None], Batch | None]]:
        """Yields each batch, tagged with this pool and its group of windows. None marks the pool's end."""
        for group in self.groups:
            yield (self, group), assemble_batch(self._encoded.tokens, self._windows, group, self._first_input)
        yield (self, None), None

    def record(self, group: Indices, log_probs: LogProbs) -> None:
        """Takes in the graph's output for the batch of this group of windows."""
        outputs = log_probs.reshape(len(log_probs), -1)
        counts = self._scored_tokens[group]
        starts = starts_of(counts)
        with np.errstate(invalid="ignore"):
            self._nll[group] = -np.add.reduceat(outputs[:, 0], starts, dtype=np.float64)
        self._is_pending[group] = False
        if len(self._outputs):
            shifts = np.repeat(self._windows.first_scored[group] - starts, counts)
            self._outputs[np.arange(len(outputs)) + shifts] = outputs

    def take_finished(self) -> pa.Table | None:
        """Returns the rows of the documents that were finished since the last call, if there are any.

        If document 0 has the windows 0 and 1, and document 1 has window 2, then after a batch of the windows
        0 and 2 this returns the row of document 1 alone. A row has the document's labels, then its scores.
        """
        finished = ~self._is_taken
        finished[self._windows.document[self._is_pending]] = False
        if not finished.any():
            return None
        self._is_taken |= finished
        labels = self._labels
        if labels.num_columns and not finished.all():
            labels = labels.filter(finished)
        return pa.table({name: labels[name] for name in labels.column_names} | self._score_columns(finished))

    def _score_columns(self, finished: NDArray[np.bool_]) -> dict[str, pa.Array]:
        encoded = self._encoded
        nll = np.bincount(self._windows.document, self._nll, len(finished))[finished].astype(np.float64)
        tokens = np.bincount(self._windows.document, self._scored_tokens, len(finished))[finished]
        errors = pa.array(np.where(np.isfinite(nll), self._errors[finished], NOT_FINITE), pa.string())
        ok = errors.is_null().to_numpy(zero_copy_only=False) & (tokens > 0)
        nll = np.where(ok, nll, 0.0)
        # Where a token of the text goes unscored, or stands for any text at all, the model has predicted an
        # unknown share of the bytes.
        has_unscored = tokens < (encoded.lengths - encoded.prefix_tokens)[finished]
        has_no_size = ok & (has_unscored | encoded.has_unknown[finished])
        columns = {
            "status": pc.if_else(errors.is_valid(), "error", pc.if_else(ok, "ok", "empty")),
            "error": errors,
            "tokens": pa.array(np.where(ok, tokens, 0).astype(np.int64)),
        }
        for unit, sizes in encoded.sizes.items():
            columns[unit] = pa.array(np.where(ok, sizes[finished], 0), pa.int64(), mask=has_no_size)
        columns["nll"] = pa.array(nll)
        columns |= ratio_columns(nll, columns["tokens"], columns["bytes"])
        if self._keeps_windows:
            columns |= self._window_columns(np.flatnonzero(finished), ok)
        if self._token_columns.schema:
            rows = list(self._token_rows(np.flatnonzero(finished), ok))
            table = pa.Table.from_pylist(rows, self._token_columns.schema)
            columns |= zip(table.column_names, table.columns, strict=True)
        return columns

    def _window_columns(self, documents: Indices, ok: NDArray[np.bool_]) -> dict[str, pa.Array]:
        chosen = [(self._windows.document == row) & is_ok for row, is_ok in zip(documents, ok, strict=True)]
        return {
            field.name: pa.array([values[windows] for windows in chosen], field.type)
            for field, values in zip(WINDOWS_SCHEMA, (self._scored_tokens, self._nll), strict=True)
        }

    def _token_rows(self, documents: Indices, ok: NDArray[np.bool_]) -> Iterator[dict[str, object]]:
        encoded = self._encoded
        starts = starts_of(encoded.lengths)
        for row, is_ok in zip(documents.tolist(), ok, strict=True):
            span = slice(starts[row], starts[row] + encoded.lengths[row])
            ids = encoded.tokens[span]
            yield self._token_columns.row(encoded.texts[row], ids, self._outputs[span]) if is_ok else {}
