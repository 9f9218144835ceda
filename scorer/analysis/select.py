"""Chooses the documents whose figure lies in a band."""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..corpus import KEPT
from ..errors import InputError, UsageError
from .figures import Ranked
from .mirror import Mirror
from .runs import Run
from .workspace import ROW_BITS, Workspace, workspace

_KEPT = "status = 'ok' and isfinite(value) and value between coalesce(low, value) and coalesce(high, value)"


@dataclass(frozen=True)
class Band:
    """Both ends belong to it. An open end is None."""

    low: float | None
    high: float | None
    in_percentiles: bool

    @classmethod
    def parse(cls, text: str, in_percentiles: bool) -> Self:
        least, most = (0, 100) if in_percentiles else (-math.inf, math.inf)
        try:
            low, high = (float(each) if each.strip() else None for each in text.split(":"))
            ends = least if low is None else low, most if high is None else high
            if least <= ends[0] <= ends[1] <= most and ends[0] < math.inf and ends[1] > -math.inf:
                low, high = (None if each is None or math.isinf(each) else each for each in (low, high))
                return cls(low, high, in_percentiles)
        except ValueError:
            pass
        option, example = (
            ("--percentiles", "10:90 or :30, from 0 to 100")
            if in_percentiles
            else ("--range", "0.8:1.2 or :50")
        )
        raise UsageError(f"{option} is {text!r}; give LO:HI with LO no higher than HI, such as {example}.")


@dataclass(frozen=True)
class Count:
    documents: int
    kept: int
    dropped: int  # with those that are empty or failed
    empty: int
    failed: int
    kept_tokens: int
    low: float | None = None
    high: float | None = None

    @classmethod
    def pooled(cls, groups: Collection["Count"]) -> Self:
        """Without cut-offs, which are each group's own."""
        names = (each.name for each in fields(cls) if each.name not in ("low", "high"))
        return cls(**{name: sum(getattr(each, name) for each in groups) for name in names})


@dataclass(frozen=True)
class Selection:
    metric: str
    by: str | None
    files: int
    overall: Count
    groups: dict[str, Count]

    def to_dict(self) -> dict[str, Any]:
        groups = {"by": self.by, "groups": {name: asdict(each) for name, each in self.groups.items()}}
        return {
            "metric": self.metric,
            "files": self.files,
            **asdict(self.overall),
            **(groups if self.by else {}),
        }


def select(run: Run, folder: Path, metric: str, band: Band, by: str | None = None) -> Selection:
    """Copies the chosen records of the run's inputs into `folder`."""
    if run.settings["sample"]:
        raise InputError(f"{run.path} is a sample, so most records have no score to be chosen by.")
    if not run.complete:
        raise InputError(f"{run.path} is not complete: {run.why_incomplete}.")
    numeric = (pa.types.is_floating, pa.types.is_integer)
    columns = [each.name for each in run.schema if any(test(each.type) for test in numeric)]
    column = metric if metric in columns else run.column(metric)
    # Kept from JSON or CSV, numbers are strings.
    if column not in columns and not (column and column.removeprefix(KEPT) in run.manifest.kept):
        raise UsageError(f"--metric is {metric!r}; the run has the numbers {', '.join(columns)}.")
    mirror = Mirror(run, folder, {"metric": column, "band": asdict(band), "by": by})

    with workspace(run.manifest.inputs) as space:
        space.load("scores", run, by, {"value": str(column)})
        space.ask(
            "alter table scores alter value type double using try_cast(value::varchar as double)"
            if column not in columns
            else "alter table scores alter value type double"
        )
        if space.ask("select count(*) > 0 and count(value) = 0 from scores where status = 'ok'")[0][0]:
            raise InputError(f"{run.path} has no numbers in {column}. Choose another --metric.")
        names = [name for (name,) in space.ask("select distinct grp from scores order by 1")]
        ends = [[band.low, band.high]] * len(names)
        if band.in_percentiles:
            shares = [(band.low or 0) / 100, (100 if band.high is None else band.high) / 100]
            ranked = Ranked(space, "(from scores where status = 'ok')", "value", "grp", shares)
            ends = [ranked.quantiles(name) for name in names]
        lows, highs = (pa.array([each[at] for each in ends], pa.float64()) for at in (0, 1))
        space.put("ends", [pa.table({"grp": pa.array(names, pa.string()), "low": lows, "high": highs})])
        groups = {
            name: Count(*counts)
            for name, *counts in space.ask(
                f"""select grp, count(*), count(*) filter (kept), count(*) filter (kept is not true),
                count_if(status = 'empty'), count_if(status = 'error'),
                coalesce(sum(tokens) filter (kept), 0), any_value(low), any_value(high)
                from (select *, {_KEPT} as kept from scores join ends using (grp))
                group by grp order by grp"""
            )
        }
        files = mirror.write(_kept_rows(space))
    overall = groups[""] if groups and not by else Count.pooled(groups.values())
    return Selection(str(column), by, files, overall, groups if by else {})


def _kept_rows(space: Workspace) -> Iterator[tuple[str, NDArray[np.int64]]]:
    """Files with some of their rows, in order."""
    for batch in space.stream(f"select key from scores join ends using (grp) where {_KEPT} order by key"):
        keys = batch[0].to_numpy()
        for some in np.split(keys, np.flatnonzero(np.diff(keys >> ROW_BITS)) + 1) if len(keys) else ():
            yield space.files[some[0] >> ROW_BITS], some & (1 << ROW_BITS) - 1
