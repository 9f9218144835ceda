"""Joins a running Ray cluster. Ray is imported only then."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

import pyarrow as pa

from ...engine.scorer import Scorer
from ...errors import ClusterError, UsageError


class Cluster:
    """The cluster at `address`. Each actor has `threads` CPUs, or else all those of its node."""

    def __init__(self, address: str, threads: int | None, device: str) -> None:
        if device not in ("auto", "cpu"):
            raise UsageError(
                "--ray scores on the cluster's CPUs. For machines with GPUs, run a --shard on each."
            )
        if address in ("", "local"):  # Ray would start a cluster, which contacts outside addresses.
            raise UsageError("--ray takes the address of a running cluster, such as HOST:6379 or auto.")
        if find_spec("ray") is None:
            raise ClusterError(
                "--ray needs the ray extra. In this environment, run: pip install 'fastppl[ray]'"
            )
        self._address = address
        self._threads = threads

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Joins the cluster for a while. A connection that the calling program has made is used instead."""
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        if ray.is_initialized():
            yield
            return
        handler = signal.getsignal(signal.SIGTERM)
        try:
            _require_listener(self._address)
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise ClusterError(f"Could not join the Ray cluster at {self._address}: {error}") from None
        try:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # Ray has put in its own.
            yield
        finally:
            ray.shutdown()

    def stream(
        self,
        scorer: Scorer,
        documents: Iterable[pa.RecordBatch],
        on_batch: Callable[[int, float], None],
        ordered: bool,
    ) -> Generator[pa.Table, None, None]:
        """Does on the cluster what `Scorer.stream` does on this machine."""
        from .dispatch import Dispatcher

        scorer.unload()  # The drift guard may have loaded the model here.
        return Dispatcher(scorer, self._threads, documents, ordered).run(on_batch)


def _require_listener(address: str) -> None:
    """Raises OSError at once for a wrong address, which Ray itself would try for many minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:
        socket.create_connection((parts.hostname, parts.port), 20).close()
