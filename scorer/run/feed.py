"""The documents that a job has still to score."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..corpus import (
    BYTES_PER_PLACE,
    SAMPLE_READ_BYTES,
    CorruptDataError,
    Indices,
    Input,
    UnreadableError,
    are_set,
    document_schema,
    is_compressed,
    label_checksums,
    read_chunks,
    text_checksums,
)
from ..store import LABEL_CHECKSUM, TEXT_CHECKSUM, Ledger, ReadResult, RunManifest
from .edits import drop_advice
from .job import Job
from .row_selection import Portion

Bits = NDArray[np.uint8]

_SCAN_ROWS = 1 << 18
_BYTES_PER_TOKEN, _EXPANSION = 4, 2.5  # Usual for text; only the progress shown depends on them.
_ALL = Portion(0, 1, 0)

log = logging.getLogger("fastppl")


class Feed:
    """Files in order; then the sample; the limit, over the whole run; the shard; and what is not saved.

    `earlier` and `saved` tell what is in the output already. `tell` hears of how each input's reading went.
    """

    def __init__(
        self,
        job: Job,
        manifest: RunManifest,
        earlier: Ledger,
        saved: Callable[[str], Bits],
        tell: Callable[[Ledger], None],
    ) -> None:
        self._job, self._earlier, self._saved, self._tell = job, earlier, saved, tell
        self._schema = document_schema(manifest.kept)
        self._portions = {each.name: job.portion(each.name, manifest) for each in job.inputs}
        self._sized = not any(each.pipe for each in job.inputs)
        self._file_bytes = sum(source.size for source in job.inputs)
        self._file_bytes_before = 0  # those of the inputs before the one that is being read
        self._weight = sum(self._weight_of(each) for each in job.inputs if not self._is_finished(each))
        self._passed = self._share_read = self._rows_met = 0.0
        self._counted = self._rows_given = self._bytes_given = 0
        self._file_bytes_read = 0.0
        self._piped_bytes = sum(length for blocks in earlier.blocks.values() for length, _ in blocks.values())

    @property
    def is_past_survey(self) -> bool:
        """Whether the job takes in more of its inputs than `sample_corpus` is sure to have spanned."""
        has_limit = self._job.limit is not None
        file_bytes = self._file_bytes_read if has_limit else self._file_bytes
        return file_bytes + self._piped_bytes > (SAMPLE_READ_BYTES if self._sized else BYTES_PER_PLACE)

    @property
    def text_bytes(self) -> float | None:
        """Of all the documents, given or yet to come: an estimate until the last. None for a pipe."""
        if not self._share_read or not self._rows_given:
            return None
        rows_to_come = self._rows_met * (1 / self._share_read - 1)
        return self._bytes_given * (1 + rows_to_come / self._rows_given)

    def saved_bytes(self) -> float:
        """Of the text that this shard has no more to score, roughly."""
        rows, totals = 0.0, self._earlier.totals
        for source in self._job.inputs:
            portion = self._portions[source.name]
            if portion.share in (0, 1) or self._is_finished(source):
                rows += portion.share * self._earlier.rows[source.name]
            elif len(bits := self._saved(source.name)):
                span = 8 * len(bits)
                some = np.arange(min(span, _SCAN_ROWS))
                if span > _SCAN_ROWS:
                    some = np.sort(np.random.default_rng(0).integers(0, span, _SCAN_ROWS))
                done = np.count_nonzero(portion.takes(some) & are_set(bits, some))
                rows += done * span / len(some)
        return rows * (totals.bytes or _BYTES_PER_TOKEN * totals.tokens) / max(totals.documents, 1)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for source in self._job.inputs:
            if self._is_finished(source):
                self._counted += self._earlier.rows[source.name]
            elif garbled := self._earlier.garbled(source.name):
                self._counted += garbled.taken
            elif self._portions[source.name].share:
                yield from self._documents(source)
            if self._job.limit is not None and self._counted > self._job.limit:
                break
            self._file_bytes_before += source.size
        self._share_read = 1.0

    def _documents(self, source: Input) -> Iterator[pa.RecordBatch]:
        portion, saved = self._portions[source.name], self._saved(source.name)
        sampled = partial(self._job.sample.among, source.name)
        whole = self._earlier.whole(source.name, source.size)
        known_rows = 8 * len(saved) if source.pipe or not whole else whole.rows
        first = _first(lambda rows: _wanted(portion, saved, sampled(rows)), known_rows)
        if source.pipe:
            # The last record of a pipe that ended early may be a fragment, so it must not have been saved.
            may_grow = not (whole and whole.rows) or len(_wanted(_ALL, saved, np.array([whole.rows - 1]))) > 0
            source.pipe.expect(self._earlier.blocks[source.name], may_grow, partial(self._on_block, source))
        elif whole and first == whole.rows:
            self._counted += whole.taken
            self._weight -= self._weight_of(source)
            return
        limit, ending = self._job.limit, ReadResult(source.size, 0, 0, None)
        try:
            for piece in read_chunks(source, self._job.reading, self._schema, first):
                taken = sampled(np.arange(piece.rows.start, piece.rows.stop))
                rows = _wanted(portion, saved, taken[: limit and limit - self._counted])
                self._count(len(taken), piece.share, source)
                if len(rows):
                    yield self._given(piece.documents(rows))
                if limit is not None and self._counted > limit:
                    return
                ending = ending._replace(rows=piece.rows.stop, taken=ending.taken + len(taken))
        except UnreadableError as damage:
            garbled = isinstance(damage, CorruptDataError) and ending.taken > 0
            doubt = f". The rows before it may be wrong too. {drop_advice(source.name)}" * garbled
            ending = ending._replace(error=f"{damage}{doubt}", garbled=garbled)
            log.warning("%s.", ending.failure(source.name))
        self._passed += self._weight_of(source)
        if ending not in self._earlier.endings[source.name] and not self._job.is_cut:
            news = Ledger()
            news.endings[source.name].add(ending)
            self._tell(news)

    def _count(self, rows: int, share_of_file: float, source: Input) -> None:
        limit = self._job.limit
        self._rows_met += self._portions[source.name].share * min(
            rows, limit - self._counted if limit else rows
        )
        self._counted += rows
        self._file_bytes_read = self._file_bytes_before + share_of_file * source.size
        passed = self._passed + share_of_file * self._weight_of(source)
        by_size = passed / self._weight if self._sized and self._weight > 0 else 0
        self._share_read = min(max(by_size, self._counted / limit if limit else 0), 1)

    def _given(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        self._rows_given += len(documents)
        self._bytes_given += pc.sum(pc.binary_length(documents["text"]), min_count=0).as_py()
        marked = documents.append_column(TEXT_CHECKSUM, pa.array(text_checksums(documents)))
        return marked.append_column(LABEL_CHECKSUM, pa.array(label_checksums(documents)))

    def _on_block(self, source: Input, number: int, block: Sequence[int]) -> None:
        self._piped_bytes += block[0]
        news = Ledger()
        news.blocks[source.name][number] = block
        self._tell(news)

    def _is_finished(self, source: Input) -> bool:
        """A pipe is read in any case, to see that it is the same."""
        return not source.pipe and self._earlier.is_finished(source.name, source.size)

    def _weight_of(self, source: Input) -> float:
        packed = is_compressed(source.name) or source.format == "parquet"
        return source.size * self._portions[source.name].share * (_EXPANSION if packed else 1)


def _wanted(portion: Portion, saved: Bits, rows: Indices) -> Indices:
    return rows[portion.takes(rows) & ~are_set(saved, rows)]


def _first(among: Callable[[Indices], Indices], end: int) -> int:
    for start in range(0, end, _SCAN_ROWS):
        if len(found := among(np.arange(start, min(start + _SCAN_ROWS, end)))):
            return int(found[0])
    return end
