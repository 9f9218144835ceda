"""Decompresses a file so that no damage passes in silence, and nothing before the damage is lost."""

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
from typing import Any

from xopen import xopen

from .errors import CorruptDataError
from .text_stream import File, as_file, chunks_of, first_bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<xz>\xfd7zXZ\0)|(?P<bz2>BZh[1-9](1AY&SY|\x17rE8P\x90))"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_OUTPUT_BYTES = 1 << 16
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zst": partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 31}),
}


def is_compressed(name: str) -> bool:
    """Tells whether a file's name ends in the suffix of a compression."""
    return name.lower().endswith(_SUFFIXES)


def without_compression(name: str) -> str:
    """Returns the name that a file has once it is decompressed."""
    return name.rpartition(".")[0] if is_compressed(name) else name


def codec_of(file: File) -> str | None:
    """Returns the compression that a file's first bytes show: gz, xz, bz2, zst or None."""
    magic = _MAGIC.match(first_bytes(file, 10))
    return magic.lastgroup if magic else None


def decompressed(file: File) -> File:
    """Returns the decompressed content of a file, or the file itself if it is not compressed."""
    codec = codec_of(file)
    if codec is None:
        return file
    return as_file(_gunzip(file) if codec == "gz" else _decompress_streams(file, codec))


@contextmanager
def compressing(out: File, codec: str | None, member_per_write: bool) -> Iterator[Any]:
    """Opens a file that compresses into `out`. With `member_per_write`, each write is a gzip member."""
    if codec is None:
        yield out
        return
    if codec == "gz" and member_per_write:
        yield SimpleNamespace(write=lambda data: out.write(gzip.compress(data, 6, mtime=0)))
    else:
        with xopen(out, "wb", 3 if codec == "zst" else 6, threads=0, format=codec) as file:  # type: ignore[call-overload]
            yield file
    if not out.tell():  # Nothing was written, and a file of no bytes is not valid in any codec.
        out.write(zstd.compress(b"") if codec == "zst" else gzip.compress(b"", mtime=0))


def _gunzip(file: File) -> Iterator[bytes]:
    """Uses the standard library, since faster ones drop what they have decoded when they meet a cut."""
    try:
        yield from chunks_of(gzip.GzipFile(fileobj=file))
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CorruptDataError(str(error)) from None


def _decompress_streams(file: File, codec: str) -> Iterator[bytes]:
    """Replaces the standard readers, which take a damaged later stream for padding, or drop decoded data."""
    chunks = chunks_of(file)
    pending = b""
    while pending := pending or next(chunks, b""):
        if codec == "xz":  # It allows padding between streams.
            pending = pending.lstrip(b"\0")
            if not pending:
                continue
        stream = _DECOMPRESSORS[codec]()
        while not stream.eof:
            if stream.needs_input and not pending:
                pending = next(chunks, b"")
                if not pending:
                    raise EOFError("it is cut short")
            try:
                output = stream.decompress(pending, _OUTPUT_BYTES)
            except (OSError, lzma.LZMAError, zstd.ZstdError) as error:
                raise CorruptDataError(str(error)) from None
            pending = b""
            yield output
        pending = stream.unused_data
