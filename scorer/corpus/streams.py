"""A stream of bytes as a file, as chunks and as lines."""

import io
from collections.abc import Iterable, Iterator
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


def lines(chunks: Iterable[bytes], limit: int) -> Iterator[bytes | None]:
    """Each line with its ending, or None for one over the limit, which is never held whole."""
    readline = as_file(chunks).readline

    def line() -> bytes | None:
        found = readline(limit + 1)
        if len(found) <= limit or found.endswith(b"\n"):
            return found
        while found and not found.endswith(b"\n"):
            found = readline(_CHUNK)
        return None

    return iter(line, b"")
