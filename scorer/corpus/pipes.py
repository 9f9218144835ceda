"""An input that can be read only once, such as stdin."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

from ..errors import InputError
from .streams import File, as_file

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
