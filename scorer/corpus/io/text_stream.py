"""Passes a file's bytes on in chunks, and converts them from any text encoding to UTF-8 and back."""

import codecs
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import webencodings

File = io.BufferedIOBase
Write = Callable[[bytes], object]

READ_BYTES = 1 << 16
NO_BOM = "it is binary, or UTF-16 without a BOM. For that pass --encoding utf-16-le"

_LARGE_READ_BYTES = 1 << 22
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class LazySeekFile(io.RawIOBase):
    """The base of files of a known `size`, in which a seek only sets the `position` of the next read."""

    size: int
    position = 0

    def readable(self) -> bool:
        """Tells that the file can be read."""
        return True

    def seekable(self) -> bool:
        """Tells that the file can seek."""
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Sets and returns the position of the next read."""
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}[whence]
        if origin + offset < 0:
            raise OSError("A seek went past the start of the file.")
        self.position = origin + offset
        return self.position


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(unread))
        buffer[:count] = unread[:count]
        self._unread = unread[count:]
        self._position += count
        return count


def as_file(chunks: Iterable[bytes]) -> "io.BufferedReader[Any]":
    """Returns a file that reads through the chunks, and cannot seek."""
    return io.BufferedReader(_ChunkFile(chunks), READ_BYTES)


def chunks_of(file: File) -> Iterator[bytes]:
    """Yields a file's bytes as they come, so that all that lies before any damage is given."""
    return iter(partial(file.read1, READ_BYTES), b"")


def first_bytes(file: File, count: int) -> bytes:
    """Returns up to `count` bytes of a file that is at its start, and leaves it there."""
    if not file.seekable():
        return bytes(file.peek(count)[:count])  # type: ignore[attr-defined]
    head = file.read(count)
    file.seek(0)
    return head


def utf8_chunks(file: File, encoding: str, translate_newlines: bool = False) -> Iterator[bytes]:
    """Yields a file as UTF-8. A BOM overrides `encoding`. A bad byte stays bad, to fail its record alone."""
    declared = webencodings.Encoding(encoding, codecs.lookup(encoding))
    texts, _ = webencodings.iter_decode(chunks_of(file), declared, "fastppl-surrogates")
    newlines = io.IncrementalNewlineDecoder(None, translate=translate_newlines)
    for text in texts:
        yield encode_utf8(newlines.decode(text))
    yield encode_utf8(newlines.decode("", final=True))


def is_plain_utf8(file: File, encoding: str) -> bool:
    """Tells whether a file that is at its start is in UTF-8, and has no BOM."""
    head = first_bytes(file, 3)
    return encoding == "utf-8" and len(head) == 3 and not head.startswith(tuple(_BOMS))


def stored_chunks(file: File) -> Iterator[bytes]:
    """Yields a file's own bytes in large chunks. As with `utf8_chunks`, only the last can end in a CR."""
    held_back = b""
    for chunk in iter(partial(file.read, _LARGE_READ_BYTES), b""):
        chunk = held_back + chunk
        held_back = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(held_back)
    yield held_back


def encoding_writers(file: File, encoding: str, outs: Sequence[File]) -> tuple[File, list[Write]]:
    """Copies any BOM of `file` to `outs`. Returns the file anew, and writers that undo `utf8_chunks`."""
    head = file.read(3)
    bom = next(filter(head.startswith, _BOMS), b"")
    encoding = _BOMS.get(bom, encoding)

    def writer(out: File) -> Write:
        out.write(bom)
        encode = codecs.getincrementalencoder(encoding)("surrogateescape").encode

        def write(text: bytes) -> None:
            is_as_stored = encoding == "utf-8" and b"\xed" not in text  # Each surrogate begins with this.
            out.write(text if is_as_stored else encode(decode_utf8(text)))

        return write

    return as_file(chain([head], chunks_of(file))), list(map(writer, outs))


def encode_utf8(text: str) -> bytes:
    """Encodes a text, and lets its lone surrogates through."""
    return text.encode("utf-8", "surrogatepass")


def decode_utf8(text: bytes) -> str:
    """Decodes a text, and lets its lone surrogates through."""
    return text.decode("utf-8", "surrogatepass")


def escape_surrogates(text: str) -> str:
    """Returns valid Unicode, in which any lone surrogate is written as an escape."""
    return text.encode(errors="backslashreplace").decode()


def _as_surrogates(error: UnicodeError) -> tuple[str | bytes, int]:
    """Extends the error handler surrogateescape, which gives up on a bad unit of UTF-16."""
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.end]
    return bad.decode("ascii", "surrogateescape") if min(bad) >= 0x80 else "\ud800", error.end


codecs.register_error("fastppl-surrogates", _as_surrogates)
