"""A file's bytes as UTF-8, and as lines."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import webencodings

File = io.BufferedIOBase

_CHUNK = 1 << 16


def _mark(error: UnicodeError) -> tuple[str | bytes, int]:
    """surrogateescape, which by itself gives up on a bad unit of UTF-16."""
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.end]
    return bad.decode("ascii", "surrogateescape") if min(bad) >= 0x80 else "\ud800", error.end


codecs.register_error("fastppl-mark", _mark)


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
    for mark, name in (
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ):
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


def printable(text: str) -> str:
    """For a message, which a file's control characters must not break."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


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
