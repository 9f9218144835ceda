"""A file's bytes, decompressed so that no damage passes in silence and nothing before it is lost."""

import bz2
import gzip
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

from xopen import xopen

from ..records import CorruptDataError
from .text_stream import File, as_file, chunks_of, first_bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<xz>\xfd7zXZ\0)|(?P<bz2>BZh[1-9](1AY&SY|\x17rE8P\x90))"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_STEP = 1 << 16
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zst": partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 31}),
}


def compression_of(file: File) -> str | None:
    """As its first bytes show."""
    magic = _MAGIC.match(first_bytes(file, 10))
    return magic.lastgroup if magic else None


def decompressed(file: File) -> File:
    """`file` itself, unless it is compressed."""
    if (kind := compression_of(file)) is None:
        return file
    return as_file(_members(file) if kind == "gz" else _streams(file, kind))


@contextmanager
def compressing(out: File, kind: str | None, by_record: bool) -> Iterator[File]:
    """`by_record` makes each write a gzip member, as the readers of WET files need."""
    if kind == "gz" and by_record:
        yield cast(File, SimpleNamespace(write=lambda record: out.write(gzip.compress(record, 6, mtime=0))))
    elif kind:
        with xopen(out, "wb", 3 if kind == "zst" else 6, threads=0, format=kind) as packer:  # type: ignore[call-overload]
            yield packer
    else:
        yield out


def _members(file: File) -> Iterator[bytes]:
    """The faster gzip libraries drop what they have decoded when they meet a cut."""
    try:
        yield from chunks_of(gzip.GzipFile(fileobj=file))
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CorruptDataError(str(error)) from None


def _streams(file: File, kind: str) -> Iterator[bytes]:
    """The standard readers take a damaged later stream for padding, or drop what they have decoded."""
    source, held = chunks_of(file), b""
    while held or (held := next(source, b"")):
        if kind == "xz" and not (held := held.lstrip(b"\0")):  # It allows padding.
            continue
        stream = _DECOMPRESSORS[kind]()
        while not stream.eof:
            if stream.needs_input and not held and not (held := next(source, b"")):
                raise EOFError("it is cut short")
            try:
                chunk, held = stream.decompress(held, _STEP), b""
            except (OSError, lzma.LZMAError, zstd.ZstdError) as error:
                raise CorruptDataError(str(error)) from None
            yield chunk
        held = stream.unused_data
