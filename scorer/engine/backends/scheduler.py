"""Spreads batches over the CPU's threads or over the GPUs."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ...exporter import Bundle
from ...exporter.runtime import allowed_cpus, free_memory
from ...options import ScoringOptions
from ..batches import Batch, LogProbs
from .cpu import FusedSession, RunOptions, Session, release_freed_memory
from .devices import Device
from .gpu import BATCHES_IN_FLIGHT, GpuSessions
from .int8_graphs import FUSED

Tag = TypeVar("Tag")

# This is enough that the other streams stay busy while the oldest batch, a full window, runs.
_QUEUED_PER_STREAM = 8


class Scheduler:
    """The owner of the loaded weights. It runs batches side by side, each on a thread called a stream.

    On the CPU the streams share one session, and are fastest with no further threads. With too few batches or
    too little memory for a stream on each CPU, the spare threads work inside the operators.
    """

    def __init__(self, bundle: Bundle, device: Device, options: ScoringOptions) -> None:
        assert options.precision and options.window
        self.precision = options.precision
        self.threads = options.threads or allowed_cpus()
        self.is_brief = False  # So little will be scored that the time to load matters most.
        self._bundle = bundle
        self._device = device
        self._options = options
        model = bundle.manifest
        tokens = max(options.window, device.batch_tokens(model))
        batch_bytes = 4 * tokens * (model.floats_per_token + options.window * model.floats_per_pair)
        self._max_streams = (free_memory() - model.files[f"{self.precision}.data"]) // 2 // batch_bytes
        self._session: Session | GpuSessions | None = None
        self._stream_count = 0
        self._lock = threading.Lock()

    def open(self, expected_batches: int) -> tuple[Session | GpuSessions, int]:
        """Returns the session and its number of streams. That only grows, as a change reloads the weights."""
        if self._device.is_gpu:
            streams = len(self._device.cards) * BATCHES_IN_FLIGHT[self._device.kind]
        else:
            limit = max(min(expected_batches, self._max_streams), 1)
            streams = max(count for count in range(1, limit + 1) if self.threads % count == 0)
        with self._lock:
            if self._session is None or streams > self._stream_count:
                self._session = None  # The old weights are freed first.
                release_freed_memory()
                self._session = self._load(streams)
                self._stream_count = streams
            return self._session, self._stream_count

    def _load(self, streams: int) -> Session | GpuSessions:
        if self._device.is_gpu:
            return GpuSessions(self._device, self._bundle, self.precision, self._options.signals)
        arguments = self._bundle, self.precision, self.threads // streams, self._options.signals
        if self._options.int8_graph == FUSED:
            return FusedSession(*arguments)
        # Prepacking takes seconds for each gigabyte. Only in fp32 does it change no more than the last bit.
        may_skip = self.precision == "fp32" and self._bundle.manifest.route == "native"
        return Session(*arguments, prepack=not (self.is_brief and may_skip))

    def close(self) -> None:
        """Frees the weights until they are needed again."""
        with self._lock:
            self._session = None

    def run(
        self, work: Iterable[tuple[Tag, Batch | None]], expected_batches: int
    ) -> Generator[tuple[Tag, LogProbs | None], None, None]:
        """Yields each tag with the output of its batch, in order. A tag without a batch comes with None."""
        session, streams = self.open(expected_batches)
        options = RunOptions()
        queue: deque[tuple[Tag, Future[LogProbs] | None]] = deque()

        def wait_for_oldest() -> tuple[Tag, LogProbs | None]:
            tag, future = queue.popleft()
            return tag, future.result() if future else None

        executor = ThreadPoolExecutor(streams, "fastppl-stream")
        try:
            for tag, batch in work:
                queue.append((tag, executor.submit(session.run, batch, options) if batch else None))
                if len(queue) >= _QUEUED_PER_STREAM * streams:
                    yield wait_for_oldest()
            while queue:
                yield wait_for_oldest()
        finally:
            options.stop()
            executor.shutdown(cancel_futures=True)
