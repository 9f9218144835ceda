"""One input, wherever it lies."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..errors import InputError
from .cancellation import CancellingExecutor
from .compression import decompressed
from .names import is_compressed
from .pipes import Pipe
from .records import Unreadable
from .streams import File

T = TypeVar("T")

_SAMPLES, _SAMPLE_BYTES = 16, 16 << 10
_THREADS = 16


@dataclass(frozen=True)
class Input:
    name: str  # below the inputs' root, with forward slashes
    location: str  # for messages
    format: str
    size: int  # 0 for a pipe
    opener: Callable[[bool], File]
    pipe: Pipe | None = None
    stamp: str | None = None  # Its time stamp or ETag when it was listed, which any edit would change.
    archive: str | None = None  # This is the location of the zip archive that holds it, if any.

    def open(self, whole: bool = False) -> File:
        """The bytes as they are stored. `whole` is for the run itself, and not for a look."""
        return self.opener(whole)

    def content(self, file: File) -> File:
        """The bytes of `file`, which is this input or its start, decompressed."""
        if self.format == "parquet":
            return file
        if is_compressed(self.name) and not self.size and not self.pipe:
            raise Unreadable("it is empty, and a compressed file never is")
        return decompressed(file)

    def sample(self, size: int | None = None) -> str | None:
        """A hash of places across the first `size` bytes, so that a copy is the same input."""
        if self.pipe:
            return None
        size = self.size if size is None else size
        if self.archive:  # To reach the places would take decompressing it all.
            checksum = str(self.stamp).partition(" ")[0]  # A member's stamp begins with its CRC.
            return hashlib.sha256(f"{size} {checksum}".encode()).hexdigest()[:32]
        digest = hashlib.sha256()
        try:
            with self.open() as file:
                if size <= _SAMPLES * _SAMPLE_BYTES:
                    digest.update(file.read(size))
                else:
                    for number in range(_SAMPLES):
                        file.seek((size - _SAMPLE_BYTES) * number // (_SAMPLES - 1))
                        digest.update(file.read(_SAMPLE_BYTES))
        except Exception as error:  # Each remote file system has error classes of its own.
            raise InputError(f"{self.location} could not be read: {error}") from None
        return digest.hexdigest()[:32]


def each_input(function: Callable[[Input], T], inputs: Sequence[Input]) -> list[T]:
    """Several at a time, since a look at a remote file is mostly waiting."""
    executor = CancellingExecutor(_THREADS, "fastppl-input")
    try:
        # A pipe may block for good, and only the main thread can be interrupted.
        futures = [None if each.pipe else executor.submit(function, each) for each in inputs]
        return [
            future.result() if future else function(each)
            for each, future in zip(inputs, futures, strict=True)
        ]
    finally:
        executor.shutdown(cancel_futures=True)
