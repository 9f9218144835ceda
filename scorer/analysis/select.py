"""Chooses the documents whose figure lies in a band."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..corpus import KEPT_PREFIX
from ..errors import InputError, UsageError
from .database import Workspace, load, workspace
from .run import Run, refuse_inside_run
from .select_writer import Mirror
from .statistics import Ranked

_IN_BAND = (
    "status = 'ok' and isfinite(value) and value between coalesce(low, value) and coalesce(high, value)"
)


@dataclass(frozen=True)
class Band:
    """Both ends belong to it. An open end is None."""

    low: float | None
    high: float | None
    in_percentiles: bool

    @classmethod
    def parse(cls, text: str, in_percentiles: bool) -> Self:
        least, most = (0, 100) if in_percentiles else (-math.inf, math.inf)
        with suppress(ValueError):
            first, second = text.split(":")
            low = float(first.strip() or least)
            high = float(second.strip() or most)
            if least <= low <= high <= most and low < math.inf and high > -math.inf:
                return cls(low if low > least else None, high if high < most else None, in_percentiles)
        option = "--percentiles" if in_percentiles else "--range"
        example = "10:90 or :30, from 0 to 100" if in_percentiles else "0.8:1.2 or :50"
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
    skipped_files: list[str]

    def to_dict(self) -> dict[str, Any]:
        found = {"metric": self.metric, "files": self.files, "skipped_files": self.skipped_files}
        found |= asdict(self.overall)
        if self.by:
            found |= {"by": self.by, "groups": {name: asdict(each) for name, each in self.groups.items()}}
        return found


def select(run: Run, folder: Path, metric: str, band: Band, by: str | None = None) -> Selection:
    """Copies the chosen records of the run's inputs into `folder`."""
    if run.settings["sample"]:
        raise InputError(f"{run.path} is a sample, so most records have no score to be chosen by.")
    if not run.complete:
        way_out = " If there is none, --skip-damaged leaves such files out." * run.only_damaged
        raise InputError(f"{run.path} is not complete: {run.why_incomplete}.{way_out}")
    refuse_inside_run(folder)
    column = _column(run, metric)
    mirror = Mirror(run, folder, {"metric": column, "band": asdict(band), "by": by})
    with workspace(run.manifest.inputs) as space:
        _load_values(space, run, column, by)
        _put_ends(space, band)
        groups = _counts(space)
        kept = space.stream(f"select key from scores join ends using (grp) where {_IN_BAND} order by key")
        files = mirror.write(each for batch in kept for each in space.by_file(batch["key"].to_numpy()))
    overall = groups[""] if groups and not by else Count.pooled(groups.values())
    return Selection(column, by, files, overall, groups if by else {}, run.skipped)


def _column(run: Run, metric: str) -> str:
    """Any kept column will do, since numbers that are kept from JSON or CSV are strings."""
    numbers = [each.name for each in run.schema if _is_number(each.type)]
    column = metric if metric in numbers else run.column(metric)
    if column is None or (
        column not in numbers and column.removeprefix(KEPT_PREFIX) not in run.manifest.kept
    ):
        raise UsageError(f"--metric is {metric!r}; the run has the numbers {', '.join(numbers)}.")
    return column


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _load_values(space: Workspace, run: Run, column: str, by: str | None) -> None:
    """Makes the table `scores`, with the column as `value`."""
    load(space, run, by, {"value": column})
    number = "value" if _is_number(run.schema.field(column).type) else "try_cast(value::varchar as double)"
    space.ask(f"alter table scores alter value type double using {number}")
    if space.value("select count(*) > 0 and count(value) = 0 from scores where status = 'ok'"):
        raise InputError(f"{run.path} has no numbers in {column}. Choose another --metric.")


def _put_ends(space: Workspace, band: Band) -> None:
    """Makes the table `ends`, of each group's cut-offs."""
    names = [name for (name,) in space.ask("select distinct grp from scores")]
    ends = [[band.low, band.high]] * len(names)
    if band.in_percentiles:
        shares = [(band.low or 0) / 100, (100 if band.high is None else band.high) / 100]
        ranked = Ranked(space, "(from scores where status = 'ok')", "value", "grp", shares)
        ends = [ranked.quantiles(name) for name in names]
    columns = {"grp": names, "low": [low for low, _ in ends], "high": [high for _, high in ends]}
    schema = pa.schema({"grp": pa.string(), "low": pa.float64(), "high": pa.float64()})
    space.put("ends", [pa.table(columns, schema=schema)])


def _counts(space: Workspace) -> dict[str, Count]:
    found = space.ask(
        f"""select grp, count(*), count(*) filter (kept), count(*) filter (kept is not true),
        count_if(status = 'empty'), count_if(status = 'error'),
        coalesce(sum(tokens) filter (kept), 0), any_value(low), any_value(high)
        from (select *, {_IN_BAND} as kept from scores join ends using (grp))
        group by grp order by grp"""
    )
    return {name: Count(*counts) for name, *counts in found}
