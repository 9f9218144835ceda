"""A file's bytes as UTF-8, and back."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import chain

import webencodings

from .streams import File, as_file, chunks_of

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
