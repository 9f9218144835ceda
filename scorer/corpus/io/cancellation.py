"""Waits that end when nobody needs their result any more.

Ctrl-C and SIGTERM interrupt only the main thread, which must then tell the others to stop waiting.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.1
_NEVER = threading.Event()
_cancelled = ContextVar("cancelled", default=_NEVER)


class Cancelled(BaseException):
    """The exception that unwinds a thread whose executor has been shut down."""


class CancellingExecutor(futures.ThreadPoolExecutor):
    """A thread pool on whose threads `sleep` and `wait_for` end when it is shut down."""

    def __init__(self, max_workers: int, thread_name_prefix: str) -> None:
        self._cancelled = threading.Event()
        super().__init__(max_workers, thread_name_prefix, _cancelled.set, (self._cancelled,))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Cancels the waits on the pool's threads, and shuts it down."""
        self._cancelled.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def sleep(seconds: float) -> None:
    """Sleeps, but raises Cancelled as soon as this thread's executor is shut down."""
    end = time.monotonic() + seconds
    while (seconds_left := end - time.monotonic()) > 0:
        _raise_if_cancelled()
        time.sleep(min(seconds_left, _POLL_SECONDS))


def wait_for(function: Callable[[], T], seconds: float = math.inf) -> T:
    """Calls `function` on a thread of its own, which is left behind on a timeout or a cancellation."""
    future: futures.Future[T] = futures.Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    _raise_if_cancelled()
    end = time.monotonic() + seconds
    threading.Thread(target=call, name="fastppl-request", daemon=True).start()
    while not futures.wait([future], _POLL_SECONDS).done:
        _raise_if_cancelled()
        if time.monotonic() > end:
            raise TimeoutError
    return future.result()


def _raise_if_cancelled() -> None:
    if _cancelled.get().is_set():
        raise Cancelled
