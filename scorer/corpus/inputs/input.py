"""One input file, wherever it lies, and the pipe behind one that can be read only once."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from ...errors import InputError
from ..formats import FORMATS
from ..io.cancellation import CancellingExecutor
from ..io.compression import decompressed, is_compressed
from ..io.errors import UnreadableError
from ..io.text_stream import File, as_file

T = TypeVar("T")
BlockCallback = Callable[[int, Sequence[int]], None]  # It is given a block's number, length and checksum.

# Run folders store fingerprints and the checksums of a pipe's blocks, so these sizes must not change.
_FINGERPRINT_PLACES = 16
_FINGERPRINT_BYTES = 16 << 10
_PIPE_BLOCK_BYTES = 1 << 18

_THREADS = 16


@dataclass(frozen=True)
class Input:
    """A file to score: a local or remote one, a member of a zip archive, or a pipe."""

    name: str  # This is its path below the inputs' root, with forward slashes.
    location: str  # Messages show this.
    format: str
    size: int  # A pipe's is 0.
    opener: Callable[[bool], File]
    pipe: "Pipe | None" = None
    stamp: str | None = None  # This was its time stamp or ETag when it was listed. Any edit would change it.
    archive: str | None = None  # This is the location of the zip archive that holds it, if any.

    def open(self, whole: bool = False) -> File:
        """Opens the bytes as they are stored. `whole` is for reading all of them, and not for a check."""
        return self.opener(whole)

    def content(self, file: File) -> File:
        """Returns the decompressed bytes of `file`, which is this input or its start."""
        if FORMATS[self.format].is_random_access:
            return file
        if is_compressed(self.name) and not self.size and not self.pipe:
            raise UnreadableError("it is empty, and a compressed file never is")
        return decompressed(file)

    def fingerprint(self, size: int | None = None) -> str | None:
        """Returns a hash of places across the first `size` bytes, by which a copy is the same input."""
        if self.pipe:
            return None
        size = self.size if size is None else size
        if self.archive:  # To reach the places would take decompressing it all.
            checksum = str(self.stamp).partition(" ")[0]  # A member's stamp begins with its CRC.
            return hashlib.sha256(f"{size} {checksum}".encode()).hexdigest()[:32]
        digest = hashlib.sha256()
        try:
            with self.open() as file:
                if size <= _FINGERPRINT_PLACES * _FINGERPRINT_BYTES:
                    digest.update(file.read(size))
                else:
                    for place in range(_FINGERPRINT_PLACES):
                        file.seek((size - _FINGERPRINT_BYTES) * place // (_FINGERPRINT_PLACES - 1))
                        digest.update(file.read(_FINGERPRINT_BYTES))
        except Exception as error:  # Each remote file system has error classes of its own.
            raise InputError(f"{self.location} could not be read: {error}") from None
        return digest.hexdigest()[:32]


def map_inputs(function: Callable[[Input], T], inputs: Sequence[Input]) -> list[T]:
    """Calls `function` on several inputs at a time, since checking a remote file is mostly waiting."""
    executor = CancellingExecutor(_THREADS, "fastppl-input")
    try:
        # A pipe may block for good, and only the main thread can be interrupted.
        jobs = [(source, None if source.pipe else executor.submit(function, source)) for source in inputs]
        return [future.result() if future else function(source) for source, future in jobs]
    finally:
        executor.shutdown(cancel_futures=True)


class PipeChangedError(InputError):
    """A resumed run is piped other data than before."""

    def __init__(self, offset: int) -> None:
        super().__init__(
            f"The piped input is not the one that this run began with: it differs after byte {offset:,}. "
            "Pipe in the same data, or name a new folder."
        )


class Pipe:
    """An input that can be read only once, such as stdin. It keeps what checks read, to give it to the run.

    A pipe has no fingerprint, so the run folder holds the length and checksum of each block that was read.
    A later run gets a block only if it is the same.
    """

    def __init__(self, opener: Callable[[], File]) -> None:
        self._opener = opener
        self._file: File | None = None
        self._head: list[bytes] = []
        self._earlier: Mapping[int, Sequence[int]] = {}
        self._may_grow = True
        self._on_block: BlockCallback = lambda *_: None

    def expect(self, earlier: Mapping[int, Sequence[int]], may_grow: bool, on_block: BlockCallback) -> None:
        """Sets the blocks of earlier runs. `may_grow` allows more, as a kill may have cut them short."""
        self._earlier = earlier
        self._may_grow = may_grow
        self._on_block = on_block

    def open(self, whole: bool) -> File:
        """Opens the pipe at its start. Once it has been opened `whole`, it cannot be read again."""
        return as_file(self._blocks(whole))

    def _blocks(self, whole: bool) -> Iterator[bytes]:
        self._file = self._file or self._opener()
        for number in count():
            block = self._head[number] if number < len(self._head) else self._file.read(_PIPE_BLOCK_BYTES)
            if whole:
                self._compare(number, block)
            elif number == len(self._head):
                self._head.append(block)
            yield block
            if len(block) < _PIPE_BLOCK_BYTES:
                return

    def _compare(self, number: int, block: bytes) -> None:
        length, checksum = self._earlier.get(number, (0, 0))
        if len(block) < length or zlib.crc32(block[:length]) != checksum:
            raise PipeChangedError(number * _PIPE_BLOCK_BYTES)
        if len(block) > length:
            if not self._may_grow:
                raise PipeChangedError(number * _PIPE_BLOCK_BYTES + length)
            self._on_block(number, (len(block), zlib.crc32(block)))
