"""A stream of bytes as a file, as chunks and as lines.

A file's bytes as UTF-8, and back.
"""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import Any

import webencodings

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


NO_BOM = "it is binary, or UTF-16 without a BOM. For that pass --encoding utf-16-le"

_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def _mark(error: UnicodeError) -> tuple[str | bytes, int]:
    """surrogateescape, which by itself gives up on a bad unit of UTF-16."""
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.end]
    return bad.decode("ascii", "surrogateescape") if min(bad) >= 0x80 else "\ud800", error.end


codecs.register_error("fastppl-mark", _mark)


def utf8(file: File, encoding: str, line_feeds: bool = False) -> Iterator[bytes]:
    """A BOM decides the encoding. A bad byte stays invalid, so that it fails its own record alone."""
    declared = webencodings.Encoding(encoding, codecs.lookup(encoding))
    texts, _ = webencodings.iter_decode(chunks_of(file), declared, "fastppl-mark")
    newlines = io.IncrementalNewlineDecoder(None, translate=line_feeds)
    for text in texts:
        yield encoded(newlines.decode(text))
    yield encoded(newlines.decode("", final=True))


def like(file: File, encoding: str, out: File) -> tuple[File, Callable[[bytes], None]]:
    """`file` again; and what writes the bytes of `utf8` to `out` as they were, after any BOM it has."""
    head = file.read(3)
    for mark, name in _BOMS.items():
        if head.startswith(mark):
            encoding = name
            out.write(mark)
    encode = codecs.getincrementalencoder(encoding)("surrogateescape").encode

    def write(text: bytes) -> None:
        out.write(text if encoding == "utf-8" and b"\xed" not in text else encode(decoded(text)))

    return as_file(chain([head], chunks_of(file))), write


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decoded(text: bytes) -> str:
    return text.decode("utf-8", "surrogatepass")


def escaped(text: str) -> str:
    """Valid Unicode for a label, with any lone surrogate written as an escape."""
    return text.encode(errors="backslashreplace").decode()
