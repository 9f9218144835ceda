"""Statistics in SQL. Each takes a `table`, which is a name or a subquery, and values as SQL expressions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..metrics import LN2, METRICS, UNITS, WINDOW_COLUMNS, Moments, Sum, Totals, has_windows
from .database import Database
from .quantiles import group_quantiles
from .run import Run

ONE_GROUP = "''"  # In place of the column group_name, this puts all rows into the group "".
EXTREME_DOCUMENTS = 10  # This many are listed as the highest, the lowest or the most different.

_BINS = 40


class Histogram(NamedTuple):
    """Counts in equal bins from `low` to `high`. Values beyond the ends are counted in the end bins."""

    low: float
    high: float
    counts: list[int]


def metric_sql(metric: str, suffix: int | str = "") -> str:
    """Returns the SQL for a document's cross_entropy or bits_per_byte, equal to its row's to the last bit."""
    unit, scale = METRICS[metric]
    nats = f"nll{suffix} / nullif({unit}{suffix}, 0)"
    return f"({nats} / {LN2!r}::double)" if scale == "bits" else f"({nats})"


def to_perplexity(cross_entropy: float) -> float:
    """Returns the exponential, or infinity where that would overflow."""
    return math.exp(cross_entropy) if cross_entropy < 709 else math.inf


def totals_by_group(db: Database, table: str) -> dict[str, Totals]:
    """Pools the scores of each group. Rows that are not ok hold zeros, so they need no filter."""
    moments = ", ".join(f"(sum({unit}), fsum({unit}::double * {unit}), fsum({unit} * nll))" for unit in UNITS)
    groups = {}
    for group, counts, sums, *by_unit in db.query(
        f"""select group_name,
            struct_pack(documents := count(*), without_bytes := count(*) - count(bytes),
                empty := count_if(status = 'empty'), failed := count_if(status = 'error')),
            struct_pack(nll_sum := fsum(nll), nll_squares := fsum(nll * nll),
                sized_nll_sum := fsum(nll) filter (bytes is not null),
                sized_nll_squares := fsum(nll * nll) filter (bytes is not null)),
            {moments}
        from {table} group by group_name order by group_name"""
    ):
        # A sum over no document is null in SQL.
        nll_sums: dict[str, Any] = {name: Sum(value or 0.0) for name, value in sums.items()}
        sizes = {
            unit: Moments(total or 0, Sum(squares or 0.0), Sum(products or 0.0))
            for unit, (total, squares, products) in zip(UNITS, by_unit, strict=True)
        }
        groups[group] = Totals(**counts, **nll_sums, sizes=sizes)
    return groups


def quantiles(
    db: Database, table: str, value: str, levels: Sequence[float], groups: Sequence[str] | None = None
) -> list[dict[float, float | None]]:
    """Returns the quantiles by their levels, for each of `groups` in group_name, or else for all rows."""
    names = pa.array(groups or [], pa.string())
    columns = f"{value} as number" if groups is None else f"{value} as number, group_name"

    def read() -> Iterator[tuple[NDArray[np.int32], NDArray[np.float64]]]:
        for batch in db.stream(f"select {columns} from {table} where isfinite({value})"):
            values = batch["number"].to_numpy()
            if groups is None:
                yield np.zeros(len(values), np.int32), values
            else:
                yield pc.index_in(batch["group_name"], names).to_numpy(), values

    found = group_quantiles(read, 1 if groups is None else len(groups), levels)
    known = np.where(np.isfinite(found), found.astype(object), np.array(None))
    return [dict(zip(levels, row, strict=True)) for row in known.tolist()]


def histogram(db: Database, table: str, value: str, low: float, high: float) -> Histogram:
    """Counts the values in bins from `low` to `high`."""
    return group_histograms(db, table, value, ONE_GROUP, [""], low, high)[""]


def group_histograms(
    db: Database, table: str, value: str, group: str, names: Sequence[str], low: float, high: float
) -> dict[str, Histogram]:
    """Counts the values of each of the groups `names`, in the same bins from `low` to `high`."""
    if high <= low:
        high = low + 0.5
        low -= 0.5
    histograms = {name: Histogram(low, high, [0] * _BINS) for name in names}
    bin_number = f"least(greatest(floor(({value} - $1) / $2), 0), {_BINS - 1})::int"
    sql = f"""select {group} as name, {bin_number} as bin, count(*) from {table}
        where isfinite({value}) and {group} in (select unnest($3::varchar[])) group by name, bin"""
    for name, number, count in db.query(sql, low, (high - low) / _BINS, list(names)):
        histograms[name].counts[number] = count
    return histograms


def whole_text_row(run: Run) -> pa.Table | None:
    """Returns the one row of a text that a protocol has joined, or None if the run holds no such windows."""
    if not (run.settings["joined"] and has_windows(run.schema) and run.ledger.totals.tokens):
        return None
    return pa.Table.from_batches(run.batches(["status", "nll", *UNITS, *WINDOW_COLUMNS]))


def with_windows(groups: dict[str, Totals], run: Run) -> dict[str, Totals]:
    """Gives the one group of a joined text the intervals over its windows, which SQL has not seen."""
    row = whole_text_row(run)
    return groups if row is None else dict.fromkeys(groups, Totals.from_table(row))
