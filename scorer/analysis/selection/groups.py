"""The group of each row of a run, on disk and in the order of its scores."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import UsageError
from ..database import _MAX_GROUPS, _folder_names, _group_names
from ..run import Run
from .disk_array import DiskArray
from .scores import RowIndex


class Groups:
    """The groups of a run by the column `by`. Without that, all rows are in a group with no name."""

    def __init__(self, run: Run, by: str | None, index: RowIndex) -> None:
        self.names = [""]
        self._numbers = None
        if by is None:
            return
        self._numbers = DiskArray(index.length, np.int32)
        known: dict[str, int] = {}
        for batch, names in _named_rows(run, by) if index.length else ():
            encoded = pc.dictionary_encode(names)
            numbers = np.array(
                [known.setdefault(name, len(known)) for name in encoded.dictionary.to_pylist()], np.int32
            )
            if len(known) > _MAX_GROUPS:
                raise UsageError(f"--by {by} makes more than the limit of {_MAX_GROUPS:,} groups.")
            self._numbers.put(index.places(batch["file"], batch["row"]), numbers[encoded.indices.to_numpy()])
        self.names = list(known)

    def numbers(self, rows: slice) -> NDArray[np.intp]:
        """Returns the index into `names` for the rows in these places."""
        if self._numbers is None:
            return np.zeros(rows.stop - rows.start, np.intp)
        return self._numbers[rows].astype(np.intp)


def _named_rows(run: Run, by: str) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
    """Yields batches with the columns `file` and `row`, each with the names of its rows' groups."""
    column = "file" if by.lower() in ("file", "folder") else run.column(by)
    name_groups = _folder_names if by.lower() == "folder" else _group_names
    for batch in run.batches([column]) if column else run.inputs.read_column(by):
        yield batch, name_groups(batch[column or "value"])
