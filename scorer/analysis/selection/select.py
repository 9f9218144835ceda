"""Chooses the documents whose metric lies in a band."""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ...corpus.documents import KEPT_PREFIX
from ...errors import InputError, UsageError
from ..database import Database, load_scores, open_database
from ..run import Run, refuse_inside_run
from ..statistics import Quantiles
from .writer import SelectionWriter

# This subquery gives each row its group's cut-offs, and the column `kept`.
_MARKED_SCORES = """(select *,
    status = 'ok' and isfinite(value) and value between coalesce(low, value) and coalesce(high, value) as kept
    from scores join cutoffs using (group_name))"""


@dataclass(frozen=True)
class Band:
    """The values or percentiles to keep. Both ends belong to the band, and an open end is None."""

    low: float | None
    high: float | None
    in_percentiles: bool

    @classmethod
    def parse(cls, text: str, in_percentiles: bool) -> Self:
        """Reads LO:HI, where either end may be left out, or raises UsageError."""
        least, most = (0, 100) if in_percentiles else (-math.inf, math.inf)
        with suppress(ValueError):
            low_text, high_text = text.split(":")
            low = float(low_text.strip() or least)
            high = float(high_text.strip() or most)
            if least <= low <= high <= most and low < math.inf and high > -math.inf:
                return cls(low if low > least else None, high if high < most else None, in_percentiles)
        option = "--percentiles" if in_percentiles else "--range"
        example = "10:90 or :30, from 0 to 100" if in_percentiles else "0.8:1.2 or :50"
        raise UsageError(f"{option} is {text!r}; give LO:HI with LO no higher than HI, such as {example}.")


@dataclass(frozen=True)
class SelectionCounts:
    """How many documents of a group, or of all groups, were kept, and between which cut-offs."""

    documents: int
    kept: int
    dropped: int  # These include the empty and the failed ones.
    empty: int
    failed: int
    kept_tokens: int
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Selection:
    """The result of `select`."""

    metric: str
    by: str | None
    files: int
    overall: SelectionCounts
    groups: dict[str, SelectionCounts]
    skipped_files: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        content = {"metric": self.metric, "files": self.files, "skipped_files": self.skipped_files}
        content |= asdict(self.overall)
        if self.by:
            content |= {"by": self.by, "groups": {name: asdict(row) for name, row in self.groups.items()}}
        return content


def select(run: Run, folder: Path, metric: str, band: Band, by: str | None = None) -> Selection:
    """Copies the records whose `metric` is in `band` to `folder`. Each group has percentiles of its own."""
    if run.settings["sample"]:
        raise InputError(f"{run.path} is a sample, so most records have no score to be chosen by.")
    if not run.complete:
        advice = " If there is none, --skip-damaged leaves such files out." if run.lacks_only_damaged else ""
        raise InputError(f"{run.path} is not complete: {run.why_incomplete}.{advice}")
    refuse_inside_run(folder)
    column = _metric_column(run, metric)
    writer = SelectionWriter(run, folder, {"metric": column, "band": asdict(band), "by": by})
    with open_database(run) as db:
        _load_values(db, run, column, by)
        _create_cutoffs(db, band)
        overall, groups = _count(db)
        kept = db.stream(f"select key from {_MARKED_SCORES} where kept order by key")
        files = writer.write(chain.from_iterable(db.split_by_file(batch["key"].to_numpy()) for batch in kept))
    if by:  # The cut-offs are each group's own.
        overall = replace(overall, low=None, high=None)
    return Selection(column, by, files, overall, groups if by else {}, run.skipped)


def _metric_column(run: Run, metric: str) -> str:
    """Accepts any kept column too, since numbers that are kept from JSON or CSV are strings."""
    numeric = [field.name for field in run.schema if _is_number(field.type)]
    column = metric if metric in numeric else run.column(metric)
    if column is not None and (column in numeric or column.removeprefix(KEPT_PREFIX) in run.manifest.kept):
        return column
    raise UsageError(f"--metric is {metric!r}; the run has the numbers {', '.join(numeric)}.")


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _load_values(db: Database, run: Run, column: str, by: str | None) -> None:
    """Makes the table `scores`, with the metric's column as the numbers `value`."""
    load_scores(db, run, by, extra={"value": column})
    number = "value" if _is_number(run.schema.field(column).type) else "try_cast(value::varchar as double)"
    db.query(f"alter table scores alter value type double using {number}")
    if db.scalar("select count(*) > 0 and count(value) = 0 from scores where status = 'ok'"):
        raise InputError(f"{run.path} has no numbers in {column}. Choose another --metric.")


def _create_cutoffs(db: Database, band: Band) -> None:
    """Makes the table `cutoffs`, of the lowest and the highest value that each group keeps."""
    names = [name for (name,) in db.query("select distinct group_name from scores")]
    cutoffs = [[band.low, band.high]] * len(names)
    if band.in_percentiles:
        levels = [(band.low or 0) / 100, (100 if band.high is None else band.high) / 100]
        quantiles = Quantiles(db, "(from scores where status = 'ok')", "value", "group_name", levels)
        cutoffs = [quantiles.of(name) for name in names]
    columns = [names, [low for low, _ in cutoffs], [high for _, high in cutoffs]]
    schema = pa.schema({"group_name": pa.string(), "low": pa.float64(), "high": pa.float64()})
    db.create_table("cutoffs", [pa.table(columns, schema=schema)])


def _count(db: Database) -> tuple[SelectionCounts, dict[str, SelectionCounts]]:
    """Returns the counts over all rows, and those of each group."""
    rows = db.query(
        f"""select group_name, count(*), count(*) filter (kept), count(*) filter (kept is not true),
            count(*) filter (status = 'empty'), count(*) filter (status = 'error'),
            coalesce(sum(tokens) filter (kept), 0), any_value(low), any_value(high)
        from {_MARKED_SCORES} group by rollup (group_name) order by group_name"""
    )
    groups = {name: SelectionCounts(*counts) for name, *counts in rows}
    overall = groups.pop(None)  # The rollup adds this row.
    return overall, groups
