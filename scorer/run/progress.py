"""How far a job has come, how much is left, and what int8 would save of that."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus.inputs.input import Input
from ..corpus.io.compression import is_compressed
from ..corpus.text_sample import BYTES_PER_PLACE, SAMPLE_READ_BYTES
from ..engine.scorer import Scorer, int8_speedup
from ..store.claims import ProgressNote
from ..store.ledger import Ledger
from ..store.shards import usual_text_bytes
from .job import Job

_NOTE_SECONDS = 1.0
_LONG_SECONDS = 600
_SETTLED_SECONDS = 20  # By then the estimate of the time left is worth acting on.

log = logging.getLogger("fastppl")


@dataclass
class Progress:
    """The work of this invocation, counted from when the model was loaded."""

    seconds: float = 0.0
    tokens: int = 0
    bytes_scored: float = 0.0
    bytes_total: float | None = None  # This is an estimate until all is read, and None while a pipe is open.
    bytes_before: float = 0.0  # Earlier invocations scored this much.

    @property
    def tokens_per_second(self) -> float | None:
        """The speed so far, or None before the first batch."""
        return self.tokens / self.seconds if self.tokens else None

    @property
    def share(self) -> float:
        """The fraction of the whole run, or of this shard of it, that is done."""
        if not self.bytes_total:
            return 0.0
        return min((self.bytes_before + self.bytes_scored) / (self.bytes_before + self.bytes_total), 1)

    @property
    def seconds_left(self) -> float | None:
        """The estimated time to the end, or None while that is unknown."""
        if not self.bytes_total or not self.bytes_scored:
            return None
        return self.seconds * max(self.bytes_total / self.bytes_scored - 1, 0)


class ProgressMeter:
    """Counts what the engine scores, and tells its listeners. `total_bytes` estimates the text in all."""

    def __init__(
        self,
        listeners: Sequence[Callable[[Progress], None]] = (),
        total_bytes: Callable[[], float | None] = lambda: None,
        bytes_before: float = 0.0,
    ) -> None:
        self.progress = Progress(bytes_before=bytes_before)
        self._listeners = listeners
        self._total_bytes = total_bytes
        self._started = 0.0

    def count(self, tokens: int, text_bytes: float) -> None:
        """Adds a batch. The first call starts the clock."""
        now = time.perf_counter()
        self._started = self._started or now
        self.progress.seconds = now - self._started
        self.progress.tokens += tokens
        self.progress.bytes_scored += text_bytes
        self.progress.bytes_total = self._total_bytes()
        for listener in self._listeners:
            listener(self.progress)


class ReadEstimate:
    """Follows a `Feed` through its inputs, and estimates from that how much text it has in all.

    `shares` has, by name, the fraction of each input's rows that is this job's to read, and `saved_rows`
    about how many of those rows are saved already.
    """

    def __init__(
        self, job: Job, shares: dict[str, float], saved_rows: dict[str, float], earlier: Ledger
    ) -> None:
        self._job = job
        self._shares = shares
        self._saved_rows = saved_rows
        self._is_piped = any(source.pipe for source in job.inputs)
        offsets = list(accumulate((source.size for source in job.inputs), initial=0))
        self._offsets = {source.name: offsets[index] for index, source in enumerate(job.inputs)}
        self._file_bytes_reached: float = 0 if job.limit else offsets[-1]
        self.piped_bytes = sum(map(earlier.piped_bytes, earlier.pipe_blocks))
        self._total_work = sum(map(self._work_in, job.inputs))
        self._finished_work = 0.0
        self._own_rows_read = 0.0  # These include the rows that were saved before.
        self._own_rows_unread: float | None = None  # So do these.
        self._own_rows_saved = sum(rows for name, rows in saved_rows.items() if shares[name])
        self._rows_given = 0
        self._bytes_given = 0

    @property
    def exceeds_first_sample(self) -> bool:
        """Whether the job takes in more of its inputs than `sample_corpus` is sure to have spanned."""
        spanned = BYTES_PER_PLACE if self._is_piped else SAMPLE_READ_BYTES
        return self._file_bytes_reached + self.piped_bytes > spanned

    def text_bytes(self) -> float | None:
        """Returns the text of all the documents, given or yet to come. It is None until that can be told."""
        if self._own_rows_unread is None or not self._rows_given:
            return None
        saved_rows_passed = max(self._own_rows_read - self._rows_given, 0)
        saved_rows_ahead = max(self._own_rows_saved - saved_rows_passed, 0)
        rows_to_come = max(self._own_rows_unread - saved_rows_ahead, 0)
        return self._bytes_given * (1 + rows_to_come / self._rows_given)

    def count_chunk(self, source: Input, share_of_file: float, rows: int, rows_so_far: int) -> None:
        """Notes that `rows` more sampled records were read, which makes `rows_so_far` towards the limit."""
        self._own_rows_read += self._shares[source.name] * rows
        work = self._finished_work + share_of_file * self._work_in(source)
        estimates = []
        if work and not self._is_piped:
            estimates.append(self._own_rows_read * (self._total_work / work - 1))
        if self._job.limit:
            estimates.append(self._shares[source.name] * (self._job.limit - rows_so_far))
            self._file_bytes_reached = self._offsets[source.name] + share_of_file * source.size
        self._own_rows_unread = min(estimates, default=None)

    def count_documents(self, documents: pa.RecordBatch) -> None:
        """Notes documents that were given to the engine."""
        self._rows_given += len(documents)
        self._bytes_given += pc.sum(pc.binary_length(documents["text"]), min_count=0).as_py()

    def skip_file(self, source: Input) -> None:
        """Notes that an input has no rows left for this job."""
        self._total_work -= self._work_in(source)
        self._own_rows_saved -= self._saved_rows[source.name]

    def finish_file(self, source: Input) -> None:
        """Notes that the reading of an input has ended."""
        self._finished_work += self._work_in(source)

    def finish(self) -> None:
        """Notes that every document has been given."""
        self._own_rows_unread = 0.0

    def _work_in(self, source: Input) -> float:
        text_bytes = usual_text_bytes(source.size, source.format, is_compressed(source.name))
        return text_bytes * self._shares[source.name]


class ProgressNotes:
    """Listens to a job's progress, and hands `write` a note of it now and then, for `fastppl status`."""

    def __init__(self, job: Job, write: Callable[[ProgressNote], None]) -> None:
        self._inputs = len(job.inputs)
        self._write = write
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.tokens and progress.seconds >= self._due:
            self._due = progress.seconds + _NOTE_SECONDS
            self._write(ProgressNote(progress.share, progress.seconds_left, self._inputs))


class Int8Advice:
    """Listens to the progress of a long fp32 run, and says once what int8 would save."""

    def __init__(self, scorer: Scorer) -> None:
        self._speedup = int8_speedup(scorer)

    def __call__(self, progress: Progress) -> None:
        left = progress.seconds_left
        if self._speedup and progress.seconds >= _SETTLED_SECONDS and left and left > _LONG_SECONDS:
            log.info(
                "About %s are left in fp32. A new run with --precision int8 would score the same text in "
                "roughly %s, after a one-time calibration, and would first check its drift on your text.",
                _duration(left),
                _duration(left / self._speedup),
            )
            self._speedup = None


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:,.1f} hours"
