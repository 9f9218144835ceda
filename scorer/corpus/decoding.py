"""A file's bytes, compressed or not, as text."""

import io
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from xopen import xopen

from . import records


def decoded(file: BinaryIO, encoding: str, newline: str | None) -> TextIO:
    # With threads, xopen hands over to a subprocess, and a cut zstd file ends in silence.
    stream = xopen(file, "rb", threads=0)
    return io.TextIOWrapper(
        stream, "utf-8-sig" if encoding == "utf-8" else encoding, "surrogateescape", newline
    )


def lines(text: TextIO) -> Iterator[str | None]:
    """Each line with its ending, or None for one over the limit, which is never held whole."""
    while line := text.readline(records.MAX_DOCUMENT + 1):
        if len(line) <= records.MAX_DOCUMENT:
            yield line
            continue
        while line and not line.endswith("\n"):
            line = text.readline(1 << 20)
        yield None
