"""A stream of bytes as a file, as chunks and as lines."""

import io
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import partial
from typing import Any

File = io.BufferedIOBase

_CHUNK = 1 << 16


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._left, self._at = filter(None, chunks), memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(left))
        buffer[:count], self._left = left[:count], left[count:]
        self._at += count
        return count


def as_file(chunks: Iterable[bytes]) -> "io.BufferedReader[Any]":
    return io.BufferedReader(_Chunks(chunks), _CHUNK)


def chunks_of(file: File) -> Iterator[bytes]:
    """As they come, so that all that lies before any damage is given."""
    return iter(partial(file.read1, _CHUNK), b"")


def first_bytes(file: File, count: int) -> bytes:
    """Up to `count` bytes of a file that has not been read from, which stays so."""
    if not file.seekable():
        return bytes(file.peek(count)[:count])  # type: ignore[attr-defined]
    head = file.read(count)
    file.seek(0)
    return head


class Dropped(Enum):
    """Why the bytes of a record were not kept."""

    TOO_LONG = auto()
    NO_MEMORY = auto()


class BoundedBuffer:
    """Gathers a record's bytes. Past the limit or out of memory it only counts them, so reading can go on."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._content: io.BytesIO | None = io.BytesIO()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > self.limit:
            self._content = None
        elif self._content is not None:
            try:
                self._content.write(data)
            except MemoryError:
                self._content = None

    def take(self) -> bytes | Dropped:
        """Leaves the buffer empty."""
        content, size = self._content, self.size
        self._content = io.BytesIO()
        self.size = 0
        if content is None:
            return Dropped.TOO_LONG if size > self.limit else Dropped.NO_MEMORY
        return content.getvalue()


def lines(chunks: Iterable[bytes], limit: int) -> Iterator[bytes | Dropped]:
    """Each line with its ending, which does not count toward the limit."""
    readline = as_file(chunks).readline
    short = min(limit, _CHUNK)

    def line() -> bytes | Dropped:
        piece = readline(short)
        if len(piece) < short or piece.endswith(b"\n"):
            return piece
        buffer = BoundedBuffer(limit)
        while piece:
            buffer.limit += piece.endswith(b"\n")
            buffer.write(piece)
            piece = b"" if piece.endswith(b"\n") else readline(_CHUNK)
        return buffer.take()

    return iter(line, b"")
