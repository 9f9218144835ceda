"""How far a job has come, and how fast."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus import Corpus


@dataclass
class Progress:
    """Of this sitting, from when the model was loaded. `bytes_total` is an estimate until all is read."""

    seconds: float = 0.0
    tokens: int = 0
    bytes_scored: float = 0.0
    bytes_total: float = 0.0

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.tokens else None

    @property
    def share(self) -> float:
        return min(self.bytes_scored / max(self.bytes_total, 1), 1)

    @property
    def seconds_left(self) -> float:
        return self.seconds * (1 / self.share - 1) if self.share else 0.0


class Meter:
    """Sets what the engine has scored against what the corpus has read."""

    def __init__(self, listener: Callable[[Progress], None] | None = None) -> None:
        self.progress = Progress()
        self._listener = listener
        self._started = 0.0

    def watch(
        self, corpus: Corpus, wanted: Callable[[pa.RecordBatch], pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        """The documents of `corpus` that `wanted` keeps."""
        read = kept = 0
        for batch in corpus.batches():
            chosen = wanted(batch)
            read, kept = read + _text_bytes(batch), kept + _text_bytes(chosen)
            unread = read * (1 / corpus.share_read - 1) if corpus.share_read else 0
            self.progress.bytes_total = kept + unread
            yield chosen

    def count(self, tokens: int, text_bytes: float) -> None:
        now = time.perf_counter()
        self._started = self._started or now
        self.progress.seconds = now - self._started
        self.progress.tokens += tokens
        self.progress.bytes_scored += text_bytes
        if self._listener:
            self._listener(self.progress)


def _text_bytes(documents: pa.RecordBatch) -> int:
    return int(pc.sum(pc.binary_length(documents["text"]), min_count=0).as_py())
