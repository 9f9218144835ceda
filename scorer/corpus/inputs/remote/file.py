"""The one reader of remote bytes. It gives all of a file's listed size, or raises an error."""

import io
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from ...io.text_stream import File, LazySeekFile
from .retries import BadReplyError, host_of

# Bytes are fetched in blocks, since a connection that was left open while the model works would time out.
CHECK_BLOCK = 1 << 16
RUN_BLOCK = 1 << 23

_CACHED_BLOCKS = 2  # Parquet's columns are read alternately.


class Connection(Protocol):
    """The access to a remote file, which serves one reader until it first fails."""

    def read(self, start: int, end: int) -> bytes:
        """Returns all of these bytes, from the version of the file that was listed. It can be cancelled."""

    def close(self) -> None:
        """Releases what the connection holds."""


Connect = Callable[[bool], Connection]  # It is given `whole`, as `Input.open` is, and makes no request.


def remote_opener(url: str, size: int, connect: Connect, one_block: bool = False) -> Callable[[bool], File]:
    """Returns the `opener` of a remote input. With `one_block`, any read fetches all of the file."""
    return lambda whole: io.BufferedReader(_RemoteFile(url, size, connect, one_block, whole))


def require_length(content: bytes, expected: int) -> bytes:
    """Returns what a server sent. Raises BadReplyError if that has another length than expected."""
    if len(content) != expected:
        raise BadReplyError(f"the server sent {len(content):,} bytes in place of {expected:,}")
    return content


class _RemoteFile(LazySeekFile):
    def __init__(self, url: str, size: int, connect: Connect, is_one_block: bool, whole: bool) -> None:
        self.size = size
        self._url = url
        self._connect = connect
        self._is_one_block = is_one_block
        self._whole = whole
        self._connection: Connection | None = None
        self._blocks: deque[tuple[int, memoryview]] = deque(maxlen=_CACHED_BLOCKS)  # Each has its offset.

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        start, block = self._block_at(self.position, len(buffer))
        content = block[self.position - start :][: len(buffer)]
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)

    def close(self) -> None:
        if self._connection:
            with suppress(Exception):  # All that was read has been checked.
                self._connection.close()
        self._connection = None
        self._blocks.clear()
        super().close()

    def _block_at(self, position: int, needed: int) -> tuple[int, memoryview]:
        for start, block in self._blocks:
            if start <= position < start + len(block):
                return start, block
        start = 0 if self._is_one_block else position
        length = RUN_BLOCK if self._whole or self._is_one_block else min(needed + CHECK_BLOCK, RUN_BLOCK)
        end = min(start + length, self.size)

        def attempt() -> bytes:
            nonlocal end
            try:
                return self._fetch(start, end)
            except Exception:
                if not self._is_one_block:  # A slow or unsteady link may never get a large block through.
                    end = min(end, max((start + end) // 2, position + CHECK_BLOCK))
                raise

        block = memoryview(host_of(self._url).request(attempt, self._url))
        self._blocks.append((start, block))
        return start, block

    def _fetch(self, start: int, end: int) -> bytes:
        connection = self._connection or self._connect(self._whole)
        self._connection = None  # After a failure its state is unknown, and a thread may still be using it.
        content = require_length(connection.read(start, end), end - start)
        self._connection = connection
        return content
