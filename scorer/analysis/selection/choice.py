"""Puts each record into its bucket or drops it, counts them, and gives the scores that they gain."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...corpus.copying.copies import DROPPED, FIELD_PREFIX, AddedScores, Targets
from ...metrics import UNITS
from ..disk_array import DiskArray
from .criteria import Criterion
from .cutoffs import Cutoffs
from .metrics import Metric, MetricValues
from .result import BucketCounts, MetricCutoffs, SelectionCounts
from .scores import OK, STATUSES

WRITTEN_COLUMNS = ("tokens", "cross_entropy", "perplexity", "bits_per_byte")


class Filter(NamedTuple):
    """A criterion with its metric and its cut-offs."""

    criterion: Criterion
    metric: Metric
    cutoffs: Cutoffs


def score_schema(metrics: Sequence[Metric]) -> pa.Schema:
    """Returns the fields that --with-scores adds."""
    labels = [*WRITTEN_COLUMNS, *(metric.label for metric in metrics)]
    types = {label: pa.int64() if label in (*UNITS, "row") else pa.float64() for label in labels}
    return pa.schema({FIELD_PREFIX + label: kind for label, kind in types.items()})


def bucket_names(criteria: Sequence[Criterion]) -> list[str]:
    """Returns the names of the buckets. Without any, all that is kept is in the bucket ""."""
    return next((list(criterion.bands) for criterion in criteria if criterion.has_buckets), [""])


class Choice:
    """The records that pass all of `filters`. Without any, every record is kept, even one that is not ok."""

    def __init__(self, values: MetricValues, filters: Sequence[Filter], with_scores: bool) -> None:
        self._values = values
        self._filters = filters
        self._buckets = bucket_names([filter.criterion for filter in filters])
        self._schema = score_schema([filter.metric for filter in filters]) if with_scores else None
        scores = values.scores
        self._targets = DiskArray(scores.index.length, np.int8)
        groups = len(values.groups.names)
        # The last of each group's buckets is for the dropped records.
        self._kept = np.zeros((groups, len(self._buckets) + 1), np.int64)
        self._tokens = np.zeros_like(self._kept)
        self._statuses = np.zeros((groups, len(STATUSES)), np.int64)
        self._without_value = np.zeros(groups, np.int64)
        for rows in scores.chunks():
            self._choose(rows)

    def of_file(self, name: str) -> tuple[Targets, AddedScores | None]:
        """Returns the bucket of each record of an input, and any scores that the records gain."""
        rows = self._values.scores.index.rows_of(name)
        scores = AddedScores(self._schema, partial(self._read_scores, rows.start)) if self._schema else None
        return self._targets[rows], scores

    def counts(self, group: int | None = None) -> SelectionCounts:
        """Returns the counts and the cut-offs of one group, or else the counts of all, with no cut-offs."""
        groups = slice(None) if group is None else slice(group, group + 1)
        *kept, dropped = self._kept[groups].sum(0).tolist()
        *tokens, _ = self._tokens[groups].sum(0).tolist()
        statuses = dict(zip(STATUSES, self._statuses[groups].sum(0).tolist(), strict=True))
        cutoffs = []
        buckets = {}
        for criterion, metric, by_group in self._filters:
            pairs = np.full(by_group.shape[1:], np.nan) if group is None else by_group[group]
            ends = [[None if math.isnan(end) else end for end in pair] for pair in pairs.tolist()]
            lows = [band.low or 0 for band in criterion.bands.values()]
            lowest, _ = ends[lows.index(min(lows))]
            _, highest = ends[lows.index(max(lows))]
            cutoffs.append(MetricCutoffs(metric.label, lowest, highest))
            if criterion.has_buckets:
                for number, name in enumerate(self._buckets):
                    buckets[name] = BucketCounts(kept[number], tokens[number], *ends[number])
        return SelectionCounts(
            documents=sum(kept) + dropped,
            kept=sum(kept),
            dropped=dropped,
            empty=statuses["empty"],
            failed=statuses["error"],
            without_value=int(self._without_value[groups].sum()),
            kept_tokens=sum(tokens),
            cutoffs=cutoffs,
            buckets=buckets,
        )

    def _choose(self, rows: slice) -> None:
        groups = self._values.groups.numbers(rows)
        targets = np.zeros(len(groups), np.int8)
        is_dropped = np.zeros(len(groups), bool)
        lacks_value = np.zeros(len(groups), bool)
        for criterion, metric, cutoffs in self._filters:
            values = self._values.read(metric, rows)
            lacks_value |= np.isnan(values)
            is_in_any = np.zeros(len(groups), bool)
            for number, band in enumerate(criterion.bands.values()):
                is_inside = np.ones(len(groups), bool)
                if band.low is not None:
                    is_inside &= values >= cutoffs[:, number, 0].take(groups)
                if band.high is not None:
                    is_below = np.less if criterion.has_buckets else np.less_equal
                    is_inside &= is_below(values, cutoffs[:, number, 1].take(groups))
                if criterion.has_buckets:
                    targets[is_inside] = number
                is_in_any |= is_inside
            is_dropped |= ~is_in_any
        targets[is_dropped | lacks_value] = DROPPED
        self._targets[rows] = targets

        status = self._values.scores.status[rows]
        buckets = np.where(targets == DROPPED, len(self._buckets), targets)
        _tally(self._kept, groups, buckets)
        _tally(self._tokens, groups, buckets, self._values.scores.columns["tokens"][rows])
        _tally(self._statuses, groups, status)
        np.add.at(self._without_value, groups[lacks_value & (status == OK)], 1)

    def _read_scores(self, first: int, start: int, stop: int) -> pa.RecordBatch:
        """Returns the scores for some rows of an input, whose row 0 has the place `first`."""
        assert self._schema
        rows = slice(first + start, first + stop)
        readers: dict[str, Callable[[slice], NDArray[np.float64]]] = {
            filter.metric.label: partial(self._values.read, filter.metric) for filter in self._filters
        }
        readers |= {name: self._values.scores.columns[name].__getitem__ for name in WRITTEN_COLUMNS}
        columns = [readers[field.name.removeprefix(FIELD_PREFIX)](rows) for field in self._schema]
        arrays = [pa.array(column, from_pandas=True) for column in columns]  # NaN becomes null.
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


def _tally(
    table: NDArray[np.int64],
    groups: NDArray[np.intp],
    columns: NDArray[np.integer],
    weights: NDArray[np.float64] | None = None,
) -> None:
    """Adds each record, or its weight, to the cell of `table` for its group and its column."""
    cells = np.bincount(groups * table.shape[1] + columns, weights, table.size)
    table += cells.astype(np.int64).reshape(table.shape)
