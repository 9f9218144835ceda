"""The group of each row of a run, on disk and in the order of its scores."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..disk_array import DiskArray
from ..grouping import Grouping
from ..run import Run
from .scores import RowIndex


class Groups:
    """The groups of a run by the column `by`. Without that, all rows are in a group with no name."""

    def __init__(self, run: Run, by: str | None, index: RowIndex) -> None:
        self.names = [""]
        self._numbers = None
        if by is None:
            return
        self._numbers = DiskArray(index.length, np.int32)
        grouping = Grouping(run, by)
        known: dict[str, int] = {}
        for batch, names in _named_rows(run, grouping) if index.length else ():
            encoded = pc.dictionary_encode(names)
            numbers = np.array(
                [known.setdefault(name, len(known)) for name in encoded.dictionary.to_pylist()], np.int32
            )
            grouping.check_count(len(known))
            self._numbers.put(index.places(batch["file"], batch["row"]), numbers[encoded.indices.to_numpy()])
        self.names = list(known)

    def numbers(self, rows: slice) -> NDArray[np.intp]:
        """Returns the index into `names` for the rows in these places."""
        if self._numbers is None:
            return np.zeros(rows.stop - rows.start, np.intp)
        return self._numbers[rows].astype(np.intp)


def _named_rows(run: Run, grouping: Grouping) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
    """Yields batches with the columns `file` and `row`, each with the names of its rows' groups."""
    column = grouping.column
    for batch in run.batches([column]) if column else run.inputs.read_column(grouping.by):
        yield batch, grouping.names(batch[column or "value"])
