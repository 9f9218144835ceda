"""An array in a temporary file, for numbers that need not fit in memory."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import OutputError

CHUNK_ROWS = 1 << 17


def chunks(length: int) -> Iterator[slice]:
    """Yields the slices in which an array of this length is worked on."""
    return (slice(start, min(start + CHUNK_ROWS, length)) for start in range(0, length, CHUNK_ROWS))


class DiskArray:
    """A flat array that begins with `fill` in every place. Its file has no name, so a kill leaves none."""

    def __init__(self, length: int, dtype: DTypeLike, fill: float = 0) -> None:
        self._length = length
        self._dtype = np.dtype(dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (It is closed when the array is let go.)
        weakref.finalize(self, self._file.raw.close)
        # This takes the room now, since to write through a mapping to a full disk would kill the process.
        filling = np.full(min(length, CHUNK_ROWS), fill, dtype)
        for rows in chunks(length):
            self[rows] = filling[: rows.stop - rows.start]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        values = np.empty(rows.stop - rows.start, self._dtype)
        self._file.seek(rows.start * self._dtype.itemsize)
        self._file.readinto(values.data)
        return values

    def __setitem__(self, rows: slice, values: NDArray[Any]) -> None:
        try:
            self._file.seek(rows.start * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(values, self._dtype).data)
            self._file.flush()
        except OSError as error:
            raise OutputError(f"{error.strerror}. Set TMPDIR to a folder with more room.") from None

    def put(self, places: NDArray[np.int64], values: NDArray[Any]) -> None:
        """Sets the values in these places. Consecutive places, which are the usual ones, take one write."""
        if not len(places):
            return
        if (np.diff(places) == 1).all():
            self[places[0] : places[-1] + 1] = values
        else:
            self.mapped()[places] = values

    def mapped(self) -> NDArray[Any]:
        """Returns the array itself, of which the system keeps in memory only what it has room for."""
        return np.memmap(self._file, self._dtype, "r+").view(np.ndarray) if self._length else np.empty(0)
