"""Figures over a table of the workspace. `grp` is a column of it, or ALL for one group."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..metrics import LN2, METRICS, UNITS, Moments, Sum, Totals
from .database import Workspace

ALL = "''"
EXTREMES = 10  # documents that are named

_BINS = 40


class Histogram(NamedTuple):
    """Values beyond the ends are counted in the end bins."""

    low: float
    high: float
    counts: list[int]


def by_document(metric: str, suffix: str = "") -> str:
    """A document's cross_entropy or bits_per_byte in SQL, to the bit as its row has it."""
    unit, scale = METRICS[metric]
    nats = f"nll{suffix} / nullif({unit}{suffix}, 0)"
    return f"({nats} / {LN2!r}::double)" if scale == "bits" else f"({nats})"


def totals(space: Workspace, table: str, suffix: str = "", status: str = "status") -> dict[str, Totals]:
    """By group. Rows that are not ok hold zeros."""
    nll = f"nll{suffix}"
    sized = f"filter (bytes{suffix} is not null)"
    moments = ", ".join(
        f"(sum({size}), fsum({size}::double * {size}), fsum({size} * {nll}))"
        for size in (unit + suffix for unit in UNITS)
    )
    found = {}
    for group, rows, empty, failed, without_bytes, sums, *by_unit in space.ask(
        f"""select grp, count(*), count_if({status} = 'empty'), count_if({status} = 'error'),
        count(*) - count(bytes{suffix}),
        [fsum({nll}), fsum({nll} * {nll}), fsum({nll}) {sized}, fsum({nll} * {nll}) {sized}],
        {moments} from {table} group by 1 order by 1"""
    ):
        # A sum over no document is null in SQL.
        nll_sum, nll_squares, sized_sum, sized_squares = (Sum(value or 0.0) for value in sums)
        sizes = {
            unit: Moments(total or 0, Sum(squares or 0.0), Sum(products or 0.0))
            for unit, (total, squares, products) in zip(UNITS, by_unit, strict=True)
        }
        found[group] = Totals(
            rows, empty, failed, nll_sum, nll_squares, sizes, without_bytes, sized_sum, sized_squares
        )
    return found


class Ranked:
    """The values around some quantiles of each group, from a sort that may spill to disk."""

    def __init__(self, space: Workspace, table: str, value: str, grp: str, shares: Sequence[float]) -> None:
        near = " or ".join(f"abs(place - (n - 1) * {share!r}::double) <= 1" for share in shares)
        self._shares = shares
        self._counts: dict[str, int] = {}
        self._values: dict[str, dict[int, float]] = defaultdict(dict)
        for group, count, place, found in space.ask(
            f"""with known as not materialized
            (select {grp} as g, {value} as v from {table} where isfinite({value}))
            select g, n, place, v
            from (select g, v, row_number() over (partition by g order by v) - 1 as place from known)
            join (select g, count(*) as n from known group by g) using (g) where {near}"""
        ):
            self._counts[group] = count
            self._values[group][place] = found

    def quantiles(self, group: str = "", scale: Callable[[float], float] = float) -> list[float | None]:
        """Interpolated as numpy does."""
        if group not in self._counts:
            return [None] * len(self._shares)
        found: list[float | None] = []
        for share in self._shares:
            place = round((self._counts[group] - 1) * share, 9)
            below, above = (scale(self._values[group][at]) for at in (math.floor(place), math.ceil(place)))
            value = below + (above - below) * (place % 1)
            found.append(value if math.isfinite(value) else None)
        return found


def exp(nats: float) -> float:
    return math.exp(nats) if nats < 709 else math.inf


def histogram(space: Workspace, table: str, value: str, low: float, high: float) -> Histogram:
    if high <= low:
        low, high = low - 0.5, low + 0.5
    counts = [0] * _BINS
    for at, count in space.ask(
        f"""select least(greatest(floor(({value} - $1) / $2), 0), {_BINS - 1})::int, count(*)
        from {table} where {value} is not null group by 1""",
        low,
        (high - low) / _BINS,
    ):
        counts[at] = count
    return Histogram(low, high, counts)


def rank_correlation(space: Workspace, table: str, first: str, second: str) -> float | None:
    """Spearman's. Equal values share the mean of their ranks."""

    def rank(column: str) -> str:
        return f"rank() over (order by {column}) + cume_dist() over (order by {column}) * $1"

    known = f"{table} where {first} is not null and {second} is not null"
    count = space.value(f"select count(*) from {known}")
    space.ask(f"create table ranks as select {rank(first)} as a, {second} as b from {known}", count)
    found = space.value(f"select corr(a, b) from (select a, {rank('b')} as b from ranks)", count)
    space.ask("drop table ranks")
    return None if found is None or math.isnan(found) else min(max(float(found), -1), 1)
