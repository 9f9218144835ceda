"""The documents that a job has still to score."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..corpus.checksums import are_set, label_checksums, text_checksums
from ..corpus.documents import document_schema
from ..corpus.formats.records import Indices
from ..corpus.inputs.input import Input
from ..corpus.io.errors import CorruptDataError, UnreadableError
from ..corpus.reader import read_chunks
from ..store.ledger import LABEL_CHECKSUM, TEXT_CHECKSUM, Ledger, ReadPosition, ReadResult
from ..store.manifest import RunManifest
from .edits import drop_advice
from .job import Job
from .progress import ReadEstimate

Bitmap = NDArray[np.uint8]

_SCAN_ROWS = 1 << 18
_USUAL_BYTES_PER_TOKEN = 4

log = logging.getLogger("fastppl")


class Feed:
    """Yields the rows of each input in turn that are sampled, within the limit, this shard's, and not saved.

    `earlier` is the output's ledger, and `saved_rows` gives the bitmap of an input's rows in that output.
    `record` is handed a ledger whenever something has been learned of an input.
    """

    def __init__(
        self,
        job: Job,
        manifest: RunManifest,
        earlier: Ledger,
        saved_rows: Callable[[str], Bitmap],
        record: Callable[[Ledger], None],
    ) -> None:
        self._job = job
        self._earlier = earlier
        self._saved_rows = saved_rows
        self._record = record
        self._schema = document_schema(manifest.kept)
        self._portions = {source.name: job.portion(source.name, manifest) for source in job.inputs}
        self._sampled_rows = 0  # The limit counts these over all inputs and shards, saved or not.
        shares = {name: portion.share for name, portion in self._portions.items()}
        shares |= {source.name: 0 for source in job.inputs if self._is_finished(source)}
        self._own_saved = {source.name: self._count_own_saved(source) for source in job.inputs}
        self.estimate = ReadEstimate(job, shares, self._own_saved, earlier)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for source in self._job.inputs:
            corruption = self._earlier.corruption(source.name)
            if self._is_finished(source):
                self._sampled_rows += self._earlier.rows[source.name]
            elif corruption:
                self._sampled_rows += corruption.sampled_rows
            elif self._portions[source.name].share:
                yield from self._read(source)
            if self._is_past_limit():
                break
        self.estimate.finish()

    def saved_text_bytes(self) -> float:
        """Returns roughly how much text this shard has in the output already, for the progress shown."""
        totals = self._earlier.totals
        rows = sum(self._own_saved.values())
        if self._job.conversation_bytes:  # Their rows count only the bytes that were scored.
            return rows * self._job.conversation_bytes
        return rows * (totals.bytes or _USUAL_BYTES_PER_TOKEN * totals.tokens) / max(totals.documents, 1)

    def _count_own_saved(self, source: Input) -> float:
        """Returns roughly how many of an input's saved rows are this shard's."""
        portion = self._portions[source.name]
        if portion.share in (0, 1) or self._is_finished(source):
            return portion.share * self._earlier.rows[source.name]
        saved = self._saved_rows(source.name)
        span = 8 * len(saved)
        some = np.arange(min(span, _SCAN_ROWS))
        if span > _SCAN_ROWS:
            some = np.sort(np.random.default_rng(0).integers(0, span, _SCAN_ROWS))
        return int(np.count_nonzero(portion.takes(some) & are_set(saved, some))) * span / max(len(some), 1)

    def _read(self, source: Input) -> Iterator[pa.RecordBatch]:
        saved = self._saved_rows(source.name)
        earlier_read = self._earlier.complete_read(source.name, source.size)
        known_rows = earlier_read.rows if earlier_read and not source.pipe else 8 * len(saved)
        first = self._first_pending(source, saved, known_rows)
        if source.pipe:
            # The last record of a pipe that ended early may be a fragment, so it must not have been saved.
            rows_before = earlier_read.rows if earlier_read else 0
            may_grow = not rows_before or not are_set(saved, np.array([rows_before - 1]))[0]
            blocks = self._earlier.pipe_blocks[source.name]
            source.pipe.expect(blocks, may_grow, partial(self._record_pipe_block, source))
        elif earlier_read and first == earlier_read.rows:  # Only other shards have rows left in this file.
            self._sampled_rows += earlier_read.sampled_rows
            self.estimate.skip_file(source)
            return
        limit = self._job.limit
        result = ReadResult(source.size, rows=0, sampled_rows=0, error=None)
        try:
            for chunk in read_chunks(source, self._job.reading, self._schema, first):
                sampled = self._job.sampled(source.name, np.arange(chunk.rows.start, chunk.rows.stop))
                within_limit = sampled[: limit - self._sampled_rows] if limit else sampled
                pending = self._pending(source, saved, within_limit)
                self._sampled_rows += len(sampled)
                self.estimate.count_chunk(source, chunk.share, len(within_limit), self._sampled_rows)
                if len(pending):
                    self._record_position(source, result.sampled_rows + len(sampled), chunk.share)
                    yield self._with_checksums(chunk.documents(pending))
                if self._is_past_limit():
                    return
                result = result._replace(
                    rows=chunk.rows.stop, sampled_rows=result.sampled_rows + len(sampled)
                )
        except UnreadableError as damage:
            result = result._replace(error=str(damage))
            if isinstance(damage, CorruptDataError) and result.sampled_rows:
                cause = f"{damage}. The rows before it may be wrong too. {drop_advice(source.name)}"
                result = result._replace(error=cause, is_corrupt=True)
            log.warning("%s.", result.failure(source.name))
        self.estimate.finish_file(source)
        is_cut = self._job.joined and self._job.joined.is_cut
        if result not in self._earlier.read_results[source.name] and not is_cut:
            ledger = Ledger()
            ledger.read_results[source.name].add(result)
            self._record(ledger)

    def _pending(self, source: Input, saved: Bitmap, rows: Indices) -> Indices:
        """Returns those of `rows` that are this shard's and not yet saved."""
        return rows[self._portions[source.name].takes(rows) & ~are_set(saved, rows)]

    def _first_pending(self, source: Input, saved: Bitmap, end: int) -> int:
        """Returns the first row before `end` that is still to be scored, or else `end`."""
        for start in range(0, end, _SCAN_ROWS):
            rows = self._job.sampled(source.name, np.arange(start, min(start + _SCAN_ROWS, end)))
            pending = self._pending(source, saved, rows)
            if len(pending):
                return int(pending[0])
        return end

    def _with_checksums(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        self.estimate.count_documents(documents)
        checked = documents.append_column(TEXT_CHECKSUM, pa.array(text_checksums(documents)))
        return checked.append_column(LABEL_CHECKSUM, pa.array(label_checksums(documents)))

    def _record_position(self, source: Input, sampled_rows: int, share: float) -> None:
        if share and not source.pipe:
            self._record(Ledger(positions={source.name: ReadPosition(source.size, sampled_rows, share)}))

    def _record_pipe_block(self, source: Input, number: int, block: Sequence[int]) -> None:
        self.estimate.piped_bytes += block[0]
        ledger = Ledger()
        ledger.pipe_blocks[source.name][number] = block
        self._record(ledger)

    def _is_past_limit(self) -> bool:
        return self._job.limit is not None and self._sampled_rows > self._job.limit

    def _is_finished(self, source: Input) -> bool:
        """A pipe never counts as finished, because it must be read to see that it is the same."""
        return not source.pipe and self._earlier.is_finished(source.name, source.size)
