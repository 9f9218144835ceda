"""The table `joined`, of the documents that are ok in all of some runs, and the queries over it.

A run is known by its index, from 0 for the baseline, and its columns end in that: nll0, tokens1.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import InputError
from ..metrics import LN2, METRICS, TEXT_UNITS, UNITS, WINDOW_COLUMNS, Totals, pool_windows
from ..store.single_file import SingleFile
from . import statistics
from .compare_files import different_text_error, pair_files
from .database import Database, load_scores
from .run import Run
from .statistics import EXTREME_DOCUMENTS, ONE_GROUP, Histogram, metric_sql

_SCATTER_POINTS = 1500


class Difference(NamedTuple):
    """A run's metric less the baseline's, with its paired 95% interval if the sample suffices for one."""

    value: float
    interval: list[float] | None

    def map(self, function: Callable[[float], float]) -> "Difference":
        """Applies an increasing function to the value and to the ends of the interval."""
        interval = [function(end) for end in self.interval] if self.interval else None
        return Difference(function(self.value), interval)


Differences = dict[str, Difference]  # The keys are metrics.


class JoinedRuns:
    """Joins runs into the table `joined`, with the baseline's groups by `by` and, if `with_id`, its ids.

    `paired_files`, `same_tokenizer`, `groups` and `totals` have an item for each run. `metric` is one in
    which all the runs can be compared, and the queries over single documents use it.
    """

    def __init__(self, db: Database, runs: Sequence[Run], by: str | None, with_id: bool) -> None:
        self._db = db
        self.runs = runs
        self.by = by
        self.paired_files = [pair_files(runs[0], run) for run in runs]
        self.same_tokenizer = [self._same(index, "tokenizer_fingerprint") for index in range(len(runs))]
        self._whole_texts = [statistics.whole_text_row(run) for run in runs]
        self._join(with_id)
        self._share_unknown_sizes()
        self.groups = [self._totals_by_group(index) for index in range(len(runs))]
        self.totals = [sum(groups.values(), Totals()) for groups in self.groups]
        if not self.totals[0].documents:
            raise InputError("No document is ok in all the runs. Score the same records in each.")
        self._all_have_bytes = all(totals.bytes is not None for totals in self.totals)
        self.metric = self._shared_metric()

    def differences(self, index: int, by_group: bool) -> dict[str, Differences]:
        """Returns a run's differences from the baseline in each group, or else in "", which is all rows."""
        before = self.groups[0] if by_group else {"": self.totals[0]}
        after = self.groups[index] if by_group else {"": self.totals[index]}
        differences: dict[str, Differences] = {group: {} for group in before}
        for metric in self._comparable_metrics(index):
            unit, scale = METRICS[metric]
            for group, squares in self._squared_errors(index, "group_name" if by_group else ONE_GROUP, unit):
                value = getattr(after[group], metric) - getattr(before[group], metric)
                if self.same_windows(index) and unit == "tokens":
                    margin = before[group].margin(unit, self._squared_block_errors(index))
                elif before[group].windows:
                    margin = None
                else:
                    margin = before[group].margin(unit, squares / LN2**2 if scale == "bits" else squares)
                difference = Difference(value, None if margin is None else [value - margin, value + margin])
                differences[group][metric] = difference
                if metric == "cross_entropy" and statistics.to_perplexity(value + (margin or 0)) < math.inf:
                    differences[group]["perplexity_ratio"] = difference.map(math.exp)
        return differences

    def same_windows(self, index: int) -> bool:
        """Tells whether a run and the baseline each scored one whole text, in windows of the same tokens."""
        baseline = self._whole_texts[0]
        other = self._whole_texts[index]
        if baseline is None or other is None or not self._same(index, "tokenizer_fingerprint", "protocol"):
            return False
        return bool(baseline["window_tokens"].equals(other["window_tokens"]))

    def rank_correlation(self, index: int) -> float | None:
        """Returns Spearman's correlation of the documents' metric in a run and in the baseline, or None."""

        def rank(value: str) -> str:
            """Equal values share the sum of their lowest and their highest rank. $1 is the number of rows."""
            return f"rank() over (order by {value}) + cume_dist() over (order by {value}) * $1"

        db = self._db
        pairs = f"{self._pairs(index)} where value is not null"
        count = db.scalar(f"select count(*) from {pairs}")
        db.query(f"create table ranks as select {rank('baseline')} as x, value as y from {pairs}", count)
        correlation = db.scalar(f"select corr(x, y) from (select x, {rank('y')} as y from ranks)", count)
        db.query("drop table ranks")
        return None if correlation is None or math.isnan(correlation) else min(max(float(correlation), -1), 1)

    def most_different(self, index: int) -> list[dict[str, Any]]:
        """Returns the documents whose metric in a run is furthest from that in the baseline."""
        values = {}
        for key, baseline, value in self._db.query(
            f"from {self._pairs(index)} order by abs(value - baseline) desc, key limit {EXTREME_DOCUMENTS}"
        ):
            document = self._db.decode_key(key)
            values[document] = {"baseline": baseline, "value": value, "difference": value - baseline}
        rows = self.runs[0].look_up(values, ["id", "bytes"])
        return [rows[document] | values[document] for document in values]

    def scatter_points(self, index: int) -> list[tuple[float, float]]:
        """Returns the metric in the baseline and in a run, for a sample of the documents."""
        sql = f"select baseline, value from {self._pairs(index)} order by hash(key) limit {_SCATTER_POINTS}"
        return self._db.query(sql)

    def histograms(self) -> list[Histogram]:
        """Returns a histogram of the documents' metric for each run, all over the same bins."""
        values = [metric_sql(self.metric, index) for index in range(len(self.runs))]
        ranges = ", ".join(f"approx_quantile({value}, [0.01, 0.99])" for value in values)
        lows, highs = zip(*self._db.scalar(f"select [{ranges}] from joined"), strict=True)
        return [statistics.histogram(self._db, "joined", value, min(lows), max(highs)) for value in values]

    def write(self, path: Path, labels: Sequence[str]) -> None:
        """Writes the joined rows to a new file. They must have been joined `with_id`."""
        columns = {"id": "id", "group": "group_name"} if self.by else {"id": "id"}
        for index, label in enumerate(labels):
            columns |= {f"{label}.{name}": f"{name}{index}" for name in ("tokens", "bytes", "nll")}
            for metric in ("cross_entropy", "bits_per_byte"):
                value = metric_sql(metric, index)
                columns[f"{label}.{metric}"] = value
                if index > 0 and metric in self._comparable_metrics(index):
                    columns[f"{label}.{metric}_difference"] = f"{value} - {metric_sql(metric, 0)}"
        batches = self._db.stream(f"select key, {', '.join(columns.values())} from joined order by key")
        names = ["file", "row", *columns]
        tables = (
            pa.table([*self._db.decode_keys(batch["key"].to_numpy()), *batch.columns[1:]], names)
            for batch in batches
        )
        first = next(tables)
        with closing(SingleFile(path, first.schema)) as file:
            for table in chain([first], tables):
                file.add(table)
            file.finish()

    def _same(self, index: int, *settings: str) -> bool:
        """Tells whether a run has the baseline's value for each of these settings."""
        return all(self.runs[index].settings[name] == self.runs[0].settings[name] for name in settings)

    def _shared_metric(self) -> str:
        if all(self.same_tokenizer):
            return "cross_entropy"
        if self._all_have_bytes:
            return "bits_per_byte"
        raise InputError(
            "The tokenizers differ, so only bits per byte can be compared, and no document has that in every "
            "run: its tokens are unscored, or unknown to a tokenizer. Score with the default protocol and "
            "start token, and with models that know the text's script."
        )

    def _comparable_metrics(self, index: int) -> list[str]:
        is_comparable = {"cross_entropy": self.same_tokenizer[index], "bits_per_byte": self._all_have_bytes}
        return [metric for metric in is_comparable if is_comparable[metric]]

    def _pairs(self, index: int) -> str:
        """Returns a subquery for the documents' metric in the baseline and in a run."""
        values = f"{metric_sql(self.metric, 0)} as baseline, {metric_sql(self.metric, index)} as value"
        return f"(select key, {values} from joined where baseline is not null)"

    def _join(self, with_id: bool) -> None:
        load_scores(self._db, self.runs[0], self.by, extra={"id": "id"} if with_id else {})
        self._add_scores(0, "key, group_name, id" if with_id else "key, group_name", source="scores")
        for index in range(1, len(self.runs)):
            load_scores(self._db, self.runs[index], by=None, renamed=self.paired_files[index])
            self._add_scores(index, "joined.*", source="scores join joined using (key)")
            self._refuse_other_lengths(index)

    def _add_scores(self, index: int, other_columns: str, source: str) -> None:
        """Makes `joined` anew from the ok rows of `source`, with the table `scores` as this run's columns."""
        own_columns = ", ".join(f"{name} as {name}{index}" for name in ("nll", *UNITS))
        self._db.query(
            f"""create or replace table joined as
            select {other_columns}, {own_columns} from {source} where status = 'ok';
            drop table scores"""
        )

    def _refuse_other_lengths(self, index: int) -> None:
        """Raises InputError if a document's length differs from the baseline's, where both count it alike."""
        # The end of a context may count as text. How much depends on the tokenizer and the protocol.
        deciding = ["tokenizer_fingerprint", "protocol"] if self.runs[index].settings["context"] else []
        if not self._same(index, "context", *deciding):
            return
        differs = f"bytes0 != bytes{index} or chars0 != chars{index}"
        key = self._db.scalar(f"select min(key) from joined where {differs}")
        if key is not None:
            file, row = self._db.decode_key(key)
            raise different_text_error(self.runs[0], self.runs[index], f"{file} row {row} differs in length")

    def _share_unknown_sizes(self) -> None:
        """Takes a document's bytes from every run if one run lacks them, so that all pool the same text.

        A run that has no document's bytes takes no part in this, since it is not compared by them.
        """
        counts = ", ".join(f"count(bytes{index})" for index in range(len(self.runs)))
        documents, *with_bytes = self._db.scalar(f"select [count(*), {counts}] from joined")
        lacking = [f"bytes{index} is null" for index, count in enumerate(with_bytes) if 0 < count < documents]
        if lacking:
            cleared = (f"{unit}{index} = null" for index in range(len(self.runs)) for unit in TEXT_UNITS)
            self._db.query(f"update joined set {', '.join(cleared)} where {' or '.join(lacking)}")

    def _totals_by_group(self, index: int) -> dict[str, Totals]:
        columns = ", ".join(f"{name}{index} as {name}" for name in ("nll", *UNITS))
        table = f"(select group_name, 'ok' as status, {columns} from joined)"
        return statistics.with_windows(statistics.totals_by_group(self._db, table), self.runs[index])

    def _squared_block_errors(self, index: int) -> float:
        """Returns the summed squared errors of a whole text's blocks, in the difference of nll per token."""
        tokens, before = self._blocks(0)
        _, after = self._blocks(index)
        change = after - before
        errors = (change - tokens * change.sum() / tokens.sum()) / tokens.sum()
        return float(np.sum(errors**2))

    def _blocks(self, index: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        row = self._whole_texts[index]
        assert row is not None
        return pool_windows(*(row[name][0].values for name in WINDOW_COLUMNS))

    def _squared_errors(self, index: int, group: str, unit: str) -> list[tuple[str, float]]:
        """Returns each group's sum of its documents' squared errors in the difference of nll per `unit`.

        A document's errors in the two runs' ratios mostly cancel, so a paired interval is narrow.
        """
        sized = f"(from joined where {unit}0 is not null)"
        return self._db.query(
            f"""with pooled as (
                select {group} as name, sum({unit}0) as size0, fsum(nll0) / size0 as ratio0,
                    sum({unit}{index}) as size, fsum(nll{index}) / size as ratio
                from {sized} group by name)
            select name,
                fsum(pow((nll0 - ratio0 * {unit}0) / size0 - (nll{index} - ratio * {unit}{index}) / size, 2))
            from {sized} join pooled on name = {group} group by name"""
        )
