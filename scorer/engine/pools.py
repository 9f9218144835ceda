"""A pool is the run of documents whose windows are sorted and batched together."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..metrics import ratio_columns
from .backends.cpu import LogProbs
from .batches import Batch, assemble
from .columns import INPUT_COLUMNS
from .per_token import Details
from .tokenize import Encoded
from .windows import Indices, Windowing

NOT_FINITE = "the model gave NaN or infinity"

_ROW_BYTES = 16  # What a row counts for beside its text, so that empty ones fill a pool too.
_STATUSES = pa.array(["empty", "ok", "error"])


def split_into_pools(documents: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `size` bytes of text. A larger document has a table to itself."""
    held: list[pa.RecordBatch] = []
    room = size
    for batch in documents:
        texts = (batch[name] for name in ("text", "context") if name in batch.column_names)
        ends = np.cumsum(sum(pc.binary_length(each).fill_null(0).to_numpy() for each in texts) + _ROW_BYTES)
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
    """Hands out the batches of `documents`, and sums the results by document."""

    def __init__(
        self,
        documents: pa.Table,
        encoded: Encoded,
        windowing: Windowing,
        group: Callable[[Indices], list[Indices]],
        details: Details,
    ) -> None:
        self._others = documents.select(
            [name for name in documents.column_names if name not in INPUT_COLUMNS]
        )
        self._encoded, self._details, self._first_input = encoded, details, windowing.first_input
        self._errors = np.array(encoded.errors, object)
        if windowing.protocol.drops_remainder:
            too_short = (encoded.lengths > 0) & (encoded.lengths < windowing.window)
            self._errors[too_short] = f"the text is shorter than one window of {windowing.window} tokens"
        self._windows = windowing.cut(encoded.lengths, encoded.contexts)
        self._nll = np.zeros(len(self._windows.start))
        self._scored = self._windows.end - self._windows.first_scored
        self._pending = np.ones(len(self._nll), bool)  # by window
        self._given = np.zeros(len(documents), bool)  # by document
        kept = len(encoded.tokens) if details.schema else 0
        self._figures = np.full((kept, 3 if details.signals else 1), np.nan, np.float32)  # by token
        self.groups = group(self._windows.end - self._windows.start)
        self.bytes_per_token = float(encoded.sizes["bytes"].sum() / max(self._scored.sum(), 1))

    def batch(self, chosen: Indices) -> Batch:
        return assemble(self._encoded.tokens, self._windows, chosen, self._first_input)

    def record(self, chosen: Indices, output: LogProbs) -> None:
        counts, figures = self._scored[chosen], output.reshape(len(output), -1)
        starts = counts.cumsum() - counts
        with np.errstate(invalid="ignore"):
            self._nll[chosen] = -np.add.reduceat(figures[:, 0], starts, dtype=np.float64)
        self._pending[chosen] = False
        if len(self._figures):
            places = np.repeat(self._windows.first_scored[chosen] - starts, counts) + np.arange(len(output))
            self._figures[places] = figures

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
        # Where a token of the text goes unscored, or stands for any text at all, the model has predicted an
        # unknown share of the bytes.
        has_unscored = tokens < (self._encoded.lengths - self._encoded.unsourced)[ready]
        unknown = ok & (has_unscored | self._encoded.has_unknown[ready])
        nll = np.where(ok, nll, 0.0)
        columns = {
            "status": _STATUSES.take(ok + 2 * failed),
            "error": errors,
            "tokens": pa.array(tokens * ok),
            **{
                unit: pa.array(each[ready] * ok, pa.int64(), unknown)
                for unit, each in self._encoded.sizes.items()
            },
            "nll": pa.array(nll),
        }
        columns |= ratio_columns(nll, columns["tokens"], columns["bytes"])
        if schema := self._details.schema:
            rows = pa.Table.from_pylist(list(self._detailed(np.flatnonzero(ready), ok)), schema)
            columns |= zip(schema.names, rows.columns, strict=True)
        others = self._others if ready.all() or not self._others.num_columns else self._others.filter(ready)
        return pa.table({name: others[name] for name in others.column_names} | columns)

    def _detailed(self, rows: Indices, ok: np.ndarray) -> Iterator[dict[str, object]]:
        encoded, ends = self._encoded, self._encoded.lengths.cumsum()
        for row, is_ok in zip(rows.tolist(), ok, strict=True):
            span = slice(ends[row] - encoded.lengths[row], ends[row])
            scored = ~np.isnan((figures := self._figures[span])[:, 0])
            yield (
                self._details.of(encoded.texts[row], encoded.tokens[span], scored, figures[scored])
                if is_ok
                else {}
            )
