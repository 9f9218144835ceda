"""An input that can be read only once, such as stdin.

One input, wherever it lies.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from ...errors import InputError
from ..io.cancellation import CancellingExecutor
from ..io.compression import decompressed
from ..io.suffixes import is_compressed
from ..io.text_stream import File, as_file
from ..records import UnreadableError

_BLOCK = 1 << 18


class PipeChanged(InputError):
    def __init__(self, offset: int) -> None:
        super().__init__(
            f"The piped input is not the one that this run began with: it differs after byte {offset:,}. "
            "Pipe in the same data, or name a new folder."
        )


class Pipe:
    """Keeps what the checks read, to give it again to the run.

    A pipe cannot be sampled, so the run folder holds the length and checksum of each block that was read.
    A later run gets a block only if it is the same.
    """

    def __init__(self, opener: Callable[[], File]) -> None:
        self._opener = opener
        self._file: File | None = None
        self._head: list[bytes] = []
        self._earlier: Mapping[int, Sequence[int]] = {}
        self._may_grow = True
        self._on_block: Callable[[int, Sequence[int]], None] = lambda *_: None

    def expect(
        self,
        earlier: Mapping[int, Sequence[int]],
        may_grow: bool,
        on_block: Callable[[int, Sequence[int]], None],
    ) -> None:
        """`may_grow` allows more data than before, since a kill may have ended the earlier pipe early."""
        self._earlier, self._may_grow, self._on_block = earlier, may_grow, on_block

    def open(self, whole: bool) -> File:
        return as_file(self._blocks(whole))

    def _blocks(self, whole: bool) -> Iterator[bytes]:
        self._file = self._file or self._opener()
        for number in count():
            if number < len(self._head):
                block = self._head[number]
            else:
                block = self._file.read(_BLOCK)
                if not whole:
                    self._head.append(block)
            if whole:
                self._compare(number, block)
            yield block
            if len(block) < _BLOCK:
                return

    def _compare(self, number: int, block: bytes) -> None:
        length, checksum = self._earlier.get(number, (0, 0))
        if len(block) < length or zlib.crc32(block[:length]) != checksum:
            raise PipeChanged(number * _BLOCK)
        if len(block) > length and not self._may_grow:
            raise PipeChanged(number * _BLOCK + length)
        if len(block) > length:
            self._on_block(number, (len(block), zlib.crc32(block)))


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
            raise UnreadableError("it is empty, and a compressed file never is")
        return decompressed(file)

    def fingerprint(self, size: int | None = None) -> str | None:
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


def map_inputs(function: Callable[[Input], T], inputs: Sequence[Input]) -> list[T]:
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
