"""The one reader of remote bytes. It gives all of a file's listed size, or raises an error."""

import io
import os
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

from ...io.text_stream import File
from .faults import BadReply
from .retries import host_at

# The bytes in one request. A connection that was left open while the model works would time out.
LOOK_BLOCK = 1 << 16
RUN_BLOCK = 1 << 23

_KEPT_BLOCKS = 2  # Parquet's columns are read in turns.


class Connection(Protocol):
    """Serves one reader until it first fails."""

    def read(self, start: int, end: int) -> bytes:
        """All of these bytes, and of the version of the file that was listed. It can be cancelled."""

    def close(self) -> None: ...


class Source(Protocol):
    """A remote file as it was listed."""

    url: str
    size: int
    is_one_block: bool  # Any read fetches all of the file.

    def connect(self, whole: bool) -> Connection:
        """Makes no request."""


def open_remote(source: Source, whole: bool) -> File:
    return io.BufferedReader(_RemoteFile(source, whole))


class _RemoteFile(io.RawIOBase):
    def __init__(self, source: Source, whole: bool) -> None:
        self._source = source
        self._whole = whole
        self._connection: Connection | None = None
        self._blocks: deque[tuple[int, memoryview]] = deque(maxlen=_KEPT_BLOCKS)  # with their offsets
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._source.size}
        if origins[whence] + offset < 0:
            raise OSError("A seek went past the start of the file.")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._source.size:
            return 0
        start, block = self._block_at(self._position, len(buffer))
        content = block[self._position - start :][: len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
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
        source = self._source
        start = 0 if source.is_one_block else position
        is_large = self._whole or source.is_one_block
        length = RUN_BLOCK if is_large else min(needed + LOOK_BLOCK, RUN_BLOCK)
        end = min(start + length, source.size)

        def attempt() -> bytes:
            nonlocal end
            try:
                return self._fetch(start, end)
            except Exception:
                # A slow or unsteady link may never get a large block through.
                if not source.is_one_block:
                    end = min(end, max((start + end) // 2, position + LOOK_BLOCK))
                raise

        block = memoryview(host_at(source.url).request(attempt, source.url))
        self._blocks.append((start, block))
        return start, block

    def _fetch(self, start: int, end: int) -> bytes:
        connection = self._connection or self._source.connect(self._whole)
        self._connection = None  # After a failure its state is unknown, and a thread may still be using it.
        content = connection.read(start, end)
        check_length(content, end - start)
        self._connection = connection
        return content


def check_length(content: bytes, expected: int) -> None:
    if len(content) != expected:
        raise BadReply(f"the server sent {len(content):,} bytes in place of {expected:,}")
