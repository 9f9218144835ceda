"""The values that records are chosen by: a run's own, or those less another run's for the same records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, UsageError
from ...metrics import UNITS
from ..compare_files import different_text_error, pair_files, refuse_two_context_rules
from ..disk_array import DiskArray
from ..run import Run
from .criteria import Criterion
from .groups import Groups
from .scores import ABSENT, OK, RowIndex, Scores, metric_column

_LENGTHS = ("bytes", "chars")


class Metric(NamedTuple):
    """A column of a run. With `is_difference`, the values are less those of the run of --minus."""

    column: str
    is_score: bool  # The model has given it. Otherwise it is a size, or a column of the inputs.
    is_difference: bool

    @property
    def label(self) -> str:
        """The name under which the values are shown and written."""
        return f"{self.column}_difference" if self.is_difference else self.column


def find_metrics(run: Run, criteria: Sequence[Criterion], minus: Run | None) -> list[Metric]:
    """Returns each criterion's metric in `run`. Raises an error if `minus` cannot be taken from them."""
    metrics = []
    for criterion in criteria:
        column = metric_column(run, criterion.metric)
        is_score = column not in (*UNITS, "row") and not run.is_kept(column)
        metrics.append(Metric(column, is_score, is_difference=is_score and minus is not None))
    if minus:
        _check_differences(run, minus, [metric.column for metric in metrics if metric.is_difference])
    return metrics


class MetricValues:
    """Each row's values of `metrics`, with its status, its group by `by`, and some `further` columns."""

    def __init__(
        self,
        run: Run,
        metrics: Sequence[Metric],
        by: str | None,
        minus: Run | None,
        further: Iterable[str] = (),
    ) -> None:
        differences = list(dict.fromkeys(metric.column for metric in metrics if metric.is_difference))
        paired_files = pair_files(run, minus) if minus and differences else None
        index = RowIndex(run)
        self.groups = Groups(run, by, index)
        lengths = _LENGTHS if minus and differences and _count_lengths_alike(run, minus) else ()
        self.scores = Scores(run, [*(metric.column for metric in metrics), *further, *lengths], index)
        self._subtracted: dict[str, DiskArray] = {}
        if minus and differences:
            other = Scores(minus, [*differences, *lengths], index, paired_files)
            self._require_same_records(run, minus, other, lengths)
            self._subtracted = {column: other.columns[column] for column in differences}
        for metric in metrics:
            self._require_numbers(run, metric)

    def read(self, metric: Metric, rows: slice) -> NDArray[np.float64]:
        """Returns the values of the rows in these places. A row that is not ok has NaN."""
        values: NDArray[np.float64] = self.scores.columns[metric.column][rows]
        if metric.is_difference:
            values -= self._subtracted[metric.column][rows]
        values[self.scores.status[rows] != OK] = np.nan
        return values

    def with_groups(self, metric: Metric) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """Yields the groups' numbers and the values, of all rows that have a value."""
        for rows in self.scores.chunks():
            values = self.read(metric, rows)
            has_value = ~np.isnan(values)
            yield self.groups.numbers(rows)[has_value], values[has_value]

    def _require_same_records(self, run: Run, minus: Run, other: Scores, lengths: Sequence[str]) -> None:
        """Raises InputError if `other` lacks a record or has another text. Clears what it has not scored."""
        for rows in self.scores.chunks():
            is_ok = self.scores.status[rows] == OK
            status = other.status[rows]
            lacking = np.flatnonzero(is_ok & (status == ABSENT))
            if len(lacking):
                file, row = self.scores.index.row_at(rows.start + lacking[0])
                raise InputError(
                    f"{minus.path} lacks records of {run.path}, such as {file} row {row}. "
                    "Score all the same inputs into it, without --sample or --limit."
                )
            for name in lengths:
                gaps = np.abs(self.scores.columns[name][rows] - other.columns[name][rows])
                unlike = np.flatnonzero(is_ok & (status == OK) & (gaps > 0))
                if len(unlike):
                    file, row = self.scores.index.row_at(rows.start + unlike[0])
                    raise different_text_error(run, minus, f"{file} row {row} differs in length")
            if (status != OK).any():
                for column in other.columns.values():
                    column[rows] = np.where(status == OK, column[rows], np.nan)

    def _require_numbers(self, run: Run, metric: Metric) -> None:
        if any(not np.isnan(self.read(metric, rows)).all() for rows in self.scores.chunks()):
            return
        if any((self.scores.status[rows] == OK).any() for rows in self.scores.chunks()):
            raise InputError(f"{run.path} has no numbers in {metric.label}. Choose another --metric.")


def _check_differences(run: Run, minus: Run, columns: Sequence[str]) -> None:
    if not columns:
        raise UsageError(
            "--minus needs a --metric that the model gives, such as cross_entropy. "
            "A size or a kept column is the record's own."
        )
    refuse_two_context_rules([run, minus])
    same_tokenizer = run.settings["tokenizer_fingerprint"] == minus.settings["tokenizer_fingerprint"]
    for column in columns:
        if not same_tokenizer and column != "bits_per_byte":
            raise InputError(
                f"{run.path} and {minus.path} have different tokenizers, so their {column} cannot be "
                "compared. Pass --metric bits_per_byte."
            )
        if column not in minus.schema.names or minus.is_kept(column):
            raise InputError(f"{minus.path} has no {column}. Score it with the same options as {run.path}.")


def _count_lengths_alike(run: Run, other: Run) -> bool:
    """The end of a context may count as text. How much depends on the tokenizer and the protocol."""
    deciding = ["context", "tokenizer_fingerprint", "protocol"] if run.settings["context"] else ["context"]
    return all(run.settings[name] == other.settings[name] for name in deciding)
