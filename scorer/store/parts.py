"""The Parquet parts of a run folder, taken together."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import OutputError
from .ledger import Ledger
from .part_file import Part, encode_part

_NAME = "part-" + "[0-9]" * 6 + "*.parquet"

# A part that holds more files than this is read once for them all, and up to 256 such parts are cached.
_FEW_FILES = 4
_CACHED_PARTS = 256


class Parts:
    """The parts that are in `folder` now, as their footers describe them. Rows saved later are left out."""

    def __init__(self, folder: Path) -> None:
        self.ledger = Ledger()
        self._files: dict[Part, Mapping[str, int]] = {}
        self._holding: defaultdict[str, list[Part]] = defaultdict(list)
        self._cached_rows = lru_cache(_CACHED_PARTS)(_rows_by_file)
        seen_checksums = set()
        maybe_doubled = []
        # Readers of Parquet would count a part's copy under any name, so it is taken in here, and found out.
        for path in sorted(folder.glob("*.parquet")):
            if path.name.startswith((".", "_")):
                continue
            try:
                part, ledger = Part.open(path)
            except OutputError:
                if path.match(_NAME):
                    raise
                continue  # It is a file of the user's own.
            if ledger.rows:
                checksums = hash(frozenset(ledger.text_checksums.items()))
                if checksums in seen_checksums:
                    maybe_doubled.append(min(ledger.rows))
                seen_checksums.add(checksums)
            self.ledger.add(ledger)
            self._files[part] = ledger.rows
            for file in ledger.rows:
                self._holding[file].append(part)
        for file in maybe_doubled:
            self.saved(file)  # It raises an error for a part that is a copy.

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Part]:
        return iter(self._files)

    def holding(self, file: str) -> list[Part]:
        """Returns the parts that have rows of this input."""
        return self._holding.get(file, [])

    def rows_in(self, part: Part) -> Mapping[str, int]:
        """Returns how many rows a part has of each input."""
        return self._files[part]

    def row_numbers(self, part: Part, file: str) -> NDArray[np.int64]:
        """Reads the numbers of the rows that a part has of this input."""
        read = self._cached_rows if len(self._files[part]) > _FEW_FILES else _rows_by_file
        return read(part)[file].astype(np.int64)

    def saved(self, file: str) -> NDArray[np.uint8]:
        """Returns a bitmap of the saved rows of `file`. This reads the rows' numbers and no scores."""
        bits = np.zeros(0, np.uint8)
        for part in self.holding(file):
            rows = self.row_numbers(part, file)
            size = int(rows.max()) // 8 + 1
            if size > len(bits):
                bits = np.pad(bits, (0, max(size - len(bits), len(bits))))
            masks = (1 << (rows & 7)).astype(np.uint8)
            repeated = rows[bits[rows >> 3] & masks > 0]
            if len(repeated):
                original = next(
                    other for other in self.holding(file) if repeated[0] in self.row_numbers(other, file)
                )
                raise OutputError(
                    f"{original.path} and {part.path.name} hold the same rows of {file}. "
                    "Move the copy out of the folder."
                )
            np.bitwise_or.at(bits, rows >> 3, masks)
        return bits

    def verify(self, every_byte: bool = True) -> None:
        """Raises OutputError if a part is damaged, or if two hold the same row. See `Part.verify`."""
        for part in self:
            part.verify(every_byte)
        for file, parts in self._holding.items():
            # A file that has just as many rows as were read from it has none twice.
            counts = {read.sampled_rows for read in self.ledger.read_results.get(file, ()) if not read.error}
            if len(parts) > 1 and self.ledger.rows[file] not in counts:
                self.saved(file)

    def drop(self, files: Collection[str], write: Callable[[str, bytes], None]) -> None:
        """Writes each part that knows of these files again without them. No shard may be running."""
        names = pa.array(files, pa.string())
        for part in self:
            _, ledger = Part.open(part.path)
            if ledger.files.isdisjoint(files):
                continue
            part.verify()  # The new checksums must not cover up damage.
            rows = pa.Table.from_batches(part.batches(), part.schema())
            rest = rows.filter(pc.invert(pc.is_in(rows["file"], names)))
            groups = [rest] if len(rest) else []
            write(part.path.name, encode_part(rest.schema, groups, ledger.without(files, rest)))


def _rows_by_file(part: Part) -> dict[str, NDArray[np.unsignedinteger]]:
    table = pa.Table.from_batches(part.batches(["file", "row"]))
    grouped = table.group_by("file", use_threads=False).aggregate([("row", "list")])
    lists = grouped["row_list"].combine_chunks()
    rows = lists.flatten().to_numpy()
    rows = rows.astype(np.min_scalar_type(rows.max()))
    return dict(zip(grouped["file"].to_pylist(), np.split(rows, lists.offsets.to_numpy()[1:-1]), strict=True))
