"""Spreads batches over the CPUs."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import onnxruntime as ort
import psutil

from ..exporter import Manifest
from .batches import BATCH_TOKENS, Batch
from .session import LogProbs, Session

T = TypeVar("T")

# Batches queued per stream: enough that the others stay busy while the oldest, a full window, runs.
_QUEUED = 8


class Streams:
    """Streams run one batch each, side by side, on one session.

    One thread a stream is fastest. With too few batches or too little memory for that, there are
    fewer streams, and the spare threads work inside the operators.
    """

    def __init__(self, graph: Path, threads: int, most: int) -> None:
        self._graph, self._threads, self._most = graph, threads, most
        self._session: Session | None = None
        self._count = 0
        self._lock = threading.Lock()

    def open(self, batches: int) -> tuple[Session, int]:
        """The session and its number of streams. That only grows, as each change loads the weights again."""
        count = max(n for n in range(1, max(min(batches, self._most), 1) + 1) if self._threads % n == 0)
        with self._lock:
            if self._session is None or count > self._count:
                self._session = None  # Frees the old weights first.
                self._session, self._count = Session(self._graph, self._threads // count), count
            return self._session, self._count

    def close(self) -> None:
        """Frees the weights until they are needed again."""
        with self._lock:
            self._session = None

    def run(
        self, work: Iterable[tuple[T, Batch | None]], batches: int
    ) -> Generator[tuple[T, LogProbs | None], None, None]:
        """Yields each tag with its batch's result, in order. `batches` is how many are expected at least."""
        session, count = self.open(batches)
        options = ort.RunOptions()
        queue: deque[tuple[T, Future[LogProbs] | None]] = deque()

        def oldest() -> tuple[T, LogProbs | None]:
            tag, future = queue.popleft()
            return tag, future.result() if future else None

        executor = ThreadPoolExecutor(count, "fastppl-stream")
        try:
            for tag, batch in work:
                queue.append((tag, executor.submit(session.run, batch, options) if batch else None))
                if len(queue) >= _QUEUED * count:
                    yield oldest()
            while queue:
                yield oldest()
        finally:
            options.terminate = True
            executor.shutdown(cancel_futures=True)


def affordable_streams(model: Manifest, window: int) -> int:
    """How many streams' activations fit in half of the free memory."""
    floats_per_token = 4 * model.mlp_width + 8 * model.width + 128 * model.heads
    return max(
        psutil.virtual_memory().available // 2 // (4 * floats_per_token * max(window, BATCH_TOKENS)), 1
    )
