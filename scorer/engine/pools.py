"""A pool is a run of documents, some seconds of work, whose windows are sorted and batched together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..metrics import ratio_columns
from .batches import Batch, LogProbs, assemble_batch
from .columns import INPUT_COLUMNS, WINDOWS_SCHEMA, TokenColumns
from .tokenize import EncodedDocuments
from .windows import NO_TOKEN, Indices, Windowing, Windows, cut_spans, starts_of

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
    """The batches of some documents, and the sums of their results by document.

    With `ifd`, further windows score the same tokens `alone`, without their prompts.
    """

    def __init__(
        self,
        documents: pa.Table,
        encoded: EncodedDocuments,
        windowing: Windowing,
        group_windows: Callable[[Indices], list[Indices]],
        token_columns: TokenColumns,
        ifd: bool,
    ) -> None:
        self._labels = documents.drop_columns(set(INPUT_COLUMNS).intersection(documents.column_names))
        self._encoded = encoded
        self._token_columns = token_columns
        self._ifd = ifd
        self._keeps_windows = windowing.protocol.unit != "document"
        self._errors = np.array(encoded.errors, object)  # [documents]
        if windowing.protocol.drops_remainder:
            too_short = (encoded.lengths > 0) & (encoded.lengths < windowing.window)
            self._errors[too_short] = f"the text is shorter than one window of {windowing.window} tokens"
        self._is_taken = np.zeros(len(documents), bool)  # [documents]
        self._windows = windowing.cut(encoded.lengths, encoded.context_tokens)
        self._is_scored: NDArray[np.bool_] | None = None  # [tokens], if there is a conversation
        self._scored_places: Indices | None = None
        if encoded.turns:
            self._is_scored = _within_spans(encoded.scored_spans(), len(encoded.tokens))
            self._scored_places = np.flatnonzero(self._is_scored)
            self._windows = _with_first_inputs(self._windows, encoded).narrowed(self._scored_places)
        with_prompts = len(self._windows.start)
        if ifd:
            self._windows += cut_spans(windowing, encoded.scored_spans())
        self._is_alone = np.arange(len(self._windows.start)) >= with_prompts  # [windows]
        # These count a window's scored tokens, and those of the pool before them.
        self._scored_before = self._count_scored_before(self._windows.first_scored)  # [windows]
        self._scored_tokens = self._count_scored_before(self._windows.end) - self._scored_before  # [windows]
        self._nll = np.zeros(len(self._scored_tokens))  # [windows]
        self._is_pending = np.ones(len(self._scored_tokens), bool)  # [windows]
        kept_tokens = len(encoded.tokens) if token_columns.schema else 0
        self._outputs = np.full((kept_tokens, 3 if token_columns.has_signals else 1), np.nan, np.float32)
        self.groups = group_windows(self._windows.end - self._windows.start)
        positions = (self._windows.end - self._windows.start).sum()
        text_bytes = pc.sum(pc.binary_length(documents["text"]), min_count=0).as_py()
        self._bytes_per_position = float(text_bytes / max(positions, 1))

    def tagged_batches(self) -> Iterator[tuple[tuple["Pool", Indices | None], Batch | None]]:
        """Yields each batch, tagged with this pool and its group of windows. None marks the pool's end."""
        for group in self.groups:
            yield (self, group), assemble_batch(self._encoded.tokens, self._windows, group, self._is_scored)
        yield (self, None), None

    def record(self, group: Indices, log_probs: LogProbs) -> tuple[int, float]:
        """Takes in the graph's output for the batch of this group of windows.

        Returns the tokens that it adds to the rows, and its share of the pool's bytes of text.
        """
        outputs = log_probs.reshape(len(log_probs), -1)
        counts = self._scored_tokens[group]
        starts = starts_of(counts)
        with np.errstate(invalid="ignore"):
            self._nll[group] = -np.add.reduceat(outputs[:, 0], starts, dtype=np.float64)
        self._is_pending[group] = False
        if len(self._outputs):
            ranks = np.arange(len(outputs)) + np.repeat(self._scored_before[group] - starts, counts)
            places = ranks if self._scored_places is None else self._scored_places[ranks]
            has_prompt = np.repeat(~self._is_alone[group], counts)
            self._outputs[places[has_prompt]] = outputs[has_prompt]
        positions = (self._windows.end[group] - self._windows.start[group]).sum()
        return int(counts[~self._is_alone[group]].sum()), float(positions * self._bytes_per_position)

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

    def _count_scored_before(self, places: Indices) -> Indices:
        return places if self._scored_places is None else np.searchsorted(self._scored_places, places)

    def _sum_by_document(self, values: NDArray[Any], windows: NDArray[np.bool_]) -> NDArray[np.float64]:
        sums = np.bincount(self._windows.document[windows], values[windows], len(self._is_taken))
        return sums.astype(np.float64)

    def _score_columns(self, finished: NDArray[np.bool_]) -> dict[str, pa.Array]:
        encoded = self._encoded
        nll = self._sum_by_document(self._nll, ~self._is_alone)[finished]
        nll_alone = self._sum_by_document(self._nll, self._is_alone)[finished]
        tokens = self._sum_by_document(self._scored_tokens, ~self._is_alone)[finished]
        errors = pa.array(
            np.where(np.isfinite(nll + nll_alone), self._errors[finished], NOT_FINITE), pa.string()
        )
        ok = errors.is_null().to_numpy(zero_copy_only=False) & (tokens > 0)
        nll = np.where(ok, nll, 0.0)
        # Where a token of the text goes unscored, or stands for any text at all, the model has predicted an
        # unknown share of the bytes.
        has_unscored = tokens < (encoded.lengths - encoded.other_tokens)[finished]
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
        if self._ifd:
            with np.errstate(all="ignore"):
                ifd = np.exp((nll - nll_alone) / tokens)
            columns["nll_alone"] = pa.array(np.where(ok, nll_alone, 0.0))
            has_prompt = encoded.other_tokens[finished] > 0
            columns["ifd"] = pa.array(ifd, mask=~(ok & has_prompt & np.isfinite(ifd)))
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


def _within_spans(spans: Indices, tokens: int) -> NDArray[np.bool_]:
    """Tells for each token whether it lies in one of these rows of (document, start, end)."""
    is_within = np.zeros(tokens, bool)
    for _, start, end in spans.tolist():
        is_within[start:end] = True
    return is_within


def _with_first_inputs(windows: Windows, encoded: EncodedDocuments) -> Windows:
    """Begins each conversation's first window with its own first token, and not with the start token."""
    own = encoded.first_inputs[windows.document]
    is_first = windows.start == starts_of(encoded.lengths)[windows.document]
    return replace(windows, first_input=np.where(is_first & (own != NO_TOKEN), own, windows.first_input))
