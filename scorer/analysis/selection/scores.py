"""A run's numbers in arrays on disk, in the order of its inputs and their rows.

A row's place in those arrays follows from its file and its number, so nothing has to be sorted or joined.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...corpus.documents import as_strings
from ...errors import UsageError
from ...wording import OPTION_OF_METRIC
from ..disk_array import DiskArray, chunks
from ..run import FileRow, Run

STATUSES = ("ok", "empty", "error")
OK = STATUSES.index("ok")
ABSENT = -1  # This is the place, or the status, of a row that a run does not have.

_ROW_BITS = 40
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class RowIndex:
    """Gives each row of a run a place, from 0 to `length`."""

    def __init__(self, run: Run) -> None:
        self._names = list(run.manifest.inputs)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._starts = np.array([0, *accumulate(run.ledger.rows[name] for name in self._names)], np.int64)
        self.length = int(self._starts[-1])
        # A run that lacks some rows of its files needs a sorted list of those that it has.
        self._keys: NDArray[np.int64] | None = None
        if self.length and (run.settings["sample"] or not run.complete):
            self._keys = self._sorted_keys(run)

    def places(
        self, files: pa.Array, rows: pa.Array, renamed: Mapping[str, str] | None = None
    ) -> NDArray[np.int64]:
        """Returns each row's place, or ABSENT. For the rows of another run, `renamed` pairs its files."""
        numbers = self._file_numbers(files, renamed)
        if self._keys is None:
            places = self._starts[numbers] + rows.to_numpy()
            return places if renamed is None else np.where(places < self._starts[numbers + 1], places, ABSENT)
        keys = numbers << _ROW_BITS | rows.to_numpy()
        places = np.minimum(np.searchsorted(self._keys, keys), self.length - 1)
        return np.where(self._keys[places] == keys, places, ABSENT)

    def rows_of(self, name: str) -> slice:
        """Returns the places of an input's rows."""
        number = self._numbers[name]
        return slice(int(self._starts[number]), int(self._starts[number + 1]))

    def row_at(self, place: int) -> FileRow:
        """Returns the file and the row that have this place."""
        number = int(np.searchsorted(self._starts, place, "right")) - 1
        row = (
            place - self._starts[number] if self._keys is None else self._keys[place] - (number << _ROW_BITS)
        )
        return self._names[number], int(row)

    def _file_numbers(self, files: pa.Array, renamed: Mapping[str, str] | None) -> NDArray[np.int64]:
        """A file without a pair gets -1. Its rows then begin after the last place, and end at the first."""
        files = pc.dictionary_encode(files)
        names = files.dictionary.to_pylist()
        paired = names if renamed is None else map(renamed.get, names)
        numbers = [self._numbers.get(name or "", -1) for name in paired]
        return np.array(numbers, np.int64).take(np.asarray(files.indices))

    def _sorted_keys(self, run: Run) -> NDArray[np.int64]:
        keys = DiskArray(self.length, np.int64)
        start = 0
        for batch in run.batches([]):
            numbers = self._file_numbers(batch["file"], None)
            keys[start : start + len(batch)] = numbers << _ROW_BITS | batch["row"].to_numpy()
            start += len(batch)
        mapped = keys.mapped()
        mapped.sort()
        return mapped


class Scores:
    """The status and some `columns` of each row of `run`, as floats that are NaN where there is no number.

    The rows have the places of `index`, which is another run's if `renamed` pairs the files of the two.
    """

    def __init__(
        self, run: Run, columns: Iterable[str], index: RowIndex, renamed: Mapping[str, str] | None = None
    ) -> None:
        self.index = index
        self.status = DiskArray(index.length, np.int8, ABSENT)
        self.columns = {name: DiskArray(index.length, np.float64, np.nan) for name in dict.fromkeys(columns)}
        for batch in run.batches(["status", *self.columns]):
            places = index.places(batch["file"], batch["row"], renamed)
            if renamed is not None:
                batch = batch.filter(places != ABSENT)
                places = places[places != ABSENT]
            self.status.put(places, pc.index_in(batch["status"], pa.array(STATUSES)).to_numpy())
            for name, column in self.columns.items():
                column.put(places, _as_floats(batch[name]))

    def chunks(self) -> Iterator[slice]:
        """Yields the places of all rows, a few at a time."""
        return chunks(self.index.length)


def metric_column(run: Run, metric: str) -> str:
    """Returns the column that a user means. Any kept one will do, since JSON and CSV keep numbers as text."""
    numeric = [field.name for field in run.schema if _is_number(field.type)]
    column = metric if metric in numeric else run.column(metric)
    if column is not None and (column in numeric or run.is_kept(column)):
        return column
    option = OPTION_OF_METRIC.get(metric, f"--keep-columns {metric}, if the inputs have that column")
    raise UsageError(
        f"--metric is {metric!r}; {run.path} has the numbers {', '.join(numeric)}. "
        f"Choose one of them, or score again with {option}."
    )


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _as_floats(column: pa.Array) -> NDArray[np.float64]:
    """Returns a column's values, with NaN for each that is not a finite number."""
    if not _is_number(column.type):
        texts = pc.utf8_trim_whitespace(as_strings(column))
        column = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    values: NDArray[np.float64] = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    is_infinite = np.isinf(values)
    return np.where(is_infinite, np.nan, values) if is_infinite.any() else values
