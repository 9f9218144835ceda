"""Figures over a table of the workspace. `grp` is a column of it, or ALL for one group."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..metrics import LN2, METRICS, UNITS, Moments, Sum, Totals
from .workspace import Workspace

ALL = "''"
BINS = 40


class Histogram(NamedTuple):
    """Values beyond the ends are counted in the end bins."""

    low: float
    high: float
    counts: list[int]


def by_document(metric: str, suffix: str = "") -> str:
    """A document's cross_entropy or bits_per_byte in SQL, to the bit as its row has it."""
    unit, scale = METRICS[metric]
    return f"(nll{suffix} / nullif({unit}{suffix}, 0){f' / {LN2!r}::double' if scale == 'bits' else ''})"


def totals(space: Workspace, table: str, grp: str, suffix: str = "") -> dict[str, Totals]:
    """Rows that are not ok hold zeros."""
    nll, status = f"nll{suffix}", "'ok'" if suffix else "status"
    moments = ", ".join(
        f"count({d}), sum({d}), fsum({d}::double * {d}), fsum({d} * {nll})"
        for d in (x + suffix for x in UNITS)
    )
    found = {}
    for group, rows, empty, failed, total, squares, *rest in space.ask(
        f"""select {grp}, count(*), count_if({status} = 'empty'), count_if({status} = 'error'),
        fsum({nll}), fsum({nll} * {nll}), {moments} from {table} group by 1 order by 1"""
    ):
        sizes = {
            unit: Moments(rest[at + 1], Sum(rest[at + 2]), Sum(rest[at + 3]))
            for unit, at in zip(UNITS, range(0, len(rest), 4), strict=True)
            if rest[at] == rows
        }
        found[group] = Totals(rows, empty, failed, Sum(total), Sum(squares), sizes)
    return found


def macro_average(groups: Mapping[str, Totals]) -> dict[str, float | None]:
    """The plain mean of the groups' figures, in which each group counts alike."""
    scored = [each for each in groups.values() if each.tokens]
    values = {name: [getattr(each, name) for each in scored] for name in METRICS}
    return {
        name: math.fsum(x / len(all) for x in all) if all and None not in all else None
        for name, all in values.items()
    }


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
            self._counts[group], self._values[group][place] = count, found

    def quantiles(self, group: str = "", scale: Callable[[float], float] = float) -> list[float | None]:
        """Interpolated as numpy does."""
        if group not in self._counts:
            return [None] * len(self._shares)
        found: list[float | None] = []
        for share in self._shares:
            place = round((self._counts[group] - 1) * share, 9)
            below, above = (scale(self._values[group][at]) for at in (math.floor(place), math.ceil(place)))
            found.append(value if math.isfinite(value := below + (above - below) * (place % 1)) else None)
        return found


def exp(nats: float) -> float:
    return math.exp(nats) if nats < 709 else math.inf


def histogram(space: Workspace, table: str, value: str, low: float, high: float) -> Histogram:
    low, high = (low, high) if high > low else (low - 0.5, low + 0.5)
    counts = np.zeros(BINS, int)
    for at, count in space.ask(
        f"""select least(greatest(floor(({value} - $1) / $2), 0), {BINS - 1})::int, count(*)
        from {table} where {value} is not null group by 1""",
        low,
        (high - low) / BINS,
    ):
        counts[at] = count
    return Histogram(low, high, counts.tolist())


def rank_correlation(space: Workspace, table: str, first: str, second: str) -> float | None:
    """Spearman's. Equal values share the mean of their ranks."""

    def rank(column: str) -> str:
        return f"rank() over (order by {column}) + cume_dist() over (order by {column}) * $1"

    count = space.ask(f"select count(*) from {table}")[0][0]
    space.ask(f"create table ranks as select {rank(first)} as a, {second} as b from {table}", count)
    ((found,),) = space.ask(f"select corr(a, b) from (select a, {rank('b')} as b from ranks)", count)
    space.ask("drop table ranks")
    return None if found is None or math.isnan(found) else min(max(float(found), -1), 1)
