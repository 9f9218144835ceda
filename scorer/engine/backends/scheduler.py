"""Spreads batches over the CPUs or the cards."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ...exporter import Bundle, free_memory
from ..batches import Batch
from .cpu import LogProbs, RunOptions, Session, open_session, release_freed_memory
from .devices import Device
from .gpu import IN_FLIGHT, Cards

T = TypeVar("T")

# Batches queued per stream: enough that the others stay busy while the oldest, a full window, runs.
_QUEUED = 8


class Streams:
    """Streams run one batch each, side by side. On the CPU they share one session.

    There one thread a stream is fastest. With too few batches or too little memory for that, there are
    fewer streams, and the spare threads work inside the operators.
    """

    def __init__(
        self,
        bundle: Bundle,
        precision: str,
        fused: bool,
        device: Device,
        threads: int,
        window: int,
        signals: bool,
    ) -> None:
        self._bundle, self._precision, self._device, self._threads = bundle, precision, device, threads
        self._fused = fused
        self._signals = signals
        model = bundle.manifest
        tokens = max(window, device.batch_tokens(model))
        batch_bytes = 4 * tokens * (model.floats_per_token + window * model.floats_per_pair)
        self._most = (free_memory() - model.files[f"{precision}.data"]) // 2 // batch_bytes
        self._session: Session | Cards | None = None
        self._count = 0
        self._lock = threading.Lock()

    def open(self, batches: int) -> tuple[Session | Cards, int]:
        """The session and its number of streams. That only grows, as each change loads the weights again."""
        device, bundle = self._device, self._bundle
        count = max(n for n in range(1, max(min(batches, self._most), 1) + 1) if self._threads % n == 0)
        count = len(device.cards) * IN_FLIGHT[device.kind] if device.is_gpu else count
        with self._lock:
            if self._session is None or count > self._count:
                self._session, self._count = None, count  # Frees the old weights first.
                release_freed_memory()
                self._session = (
                    Cards(device, bundle, self._precision, self._signals)
                    if device.is_gpu
                    else open_session(
                        bundle, self._precision, self._fused, self._threads // count, self._signals
                    )
                )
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
        options = RunOptions()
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
            options.stop()
            executor.shutdown(cancel_futures=True)
