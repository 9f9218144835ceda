"""The documents that are ok in all of some runs, as the table `joined` of a workspace.

A run is known by its number, from 0 for the baseline, and its columns end in that: nll0, tokens1.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import InputError
from ..metrics import LN2, METRICS, TEXT_UNITS, UNITS, Totals
from ..store import SingleFile
from . import statistics as figures
from .compare_files import different_text, file_names
from .database import Workspace, load
from .run import Run
from .statistics import ALL, EXTREMES, Histogram

_POINTS = 1500


class Difference(NamedTuple):
    value: float
    interval: list[float] | None


Differences = dict[str, Difference]  # by metric


class Joined:
    def __init__(self, space: Workspace, runs: Sequence[Run], by: str | None, with_id: bool) -> None:
        self._space = space
        self._by = by
        self.runs = runs
        self.paired = [file_names(runs[0], each) for each in runs]
        self.row_counts = [self._join(at, with_id) for at in range(len(runs))]
        self._share_unknown_sizes()
        self.groups = [figures.totals(space, "joined", str(at), "'ok'") for at in range(len(runs))]
        self.totals = [sum(each.values(), Totals()) for each in self.groups]
        if not self.totals[0].documents:
            raise InputError("No document is ok in all the runs. Score the same records in each.")

    def metrics(self, at: int) -> list[str]:
        """Those in which a run can be compared with the baseline."""
        has_bytes = all(each.bytes is not None for each in self.totals)
        return ["cross_entropy"] * self.same_tokenizer(at) + ["bits_per_byte"] * has_bytes

    def same_tokenizer(self, at: int) -> bool:
        return self._same_setting(at, "tokenizer_fingerprint")

    def differences(self, at: int) -> Differences:
        return self._differences(at, ALL, {"": self.totals[0]}, {"": self.totals[at]})[""]

    def group_differences(self, at: int) -> dict[str, Differences]:
        return self._differences(at, "grp", self.groups[0], self.groups[at])

    def rank_correlation(self, at: int, metric: str) -> float | None:
        return figures.rank_correlation(self._space, "joined", _figure(metric, 0), _figure(metric, at))

    def most_different(self, at: int, metric: str) -> list[dict[str, Any]]:
        found = self._space.ask(
            f"""select key, {_figure(metric, 0)} as a, {_figure(metric, at)} as b
            from joined where a is not null order by abs(b - a) desc, key limit {EXTREMES}"""
        )
        values = {
            self._space.place(key): {"baseline": a, "value": b, "difference": b - a} for key, a, b in found
        }
        rows = self.runs[0].rows(values, ["id", "bytes"])
        return [rows[place] | each for place, each in values.items()]

    def histograms(self, metric: str) -> list[Histogram]:
        """One for each run, over the same bins."""
        values = [_figure(metric, at) for at in range(len(self.runs))]
        (ends,) = self._space.ask(
            f"select {', '.join(f'approx_quantile({each}, [0.01, 0.99])' for each in values)} from joined"
        )
        lows, highs = zip(*ends, strict=True)
        return [figures.histogram(self._space, "joined", each, min(lows), max(highs)) for each in values]

    def points(self, at: int, metric: str) -> list[tuple[float, float]]:
        """The baseline's figure and the run's, of some documents."""
        both = f"{_figure(metric, 0)} as a, {_figure(metric, at)}"
        return self._space.ask(
            f"select {both} from joined where a is not null order by hash(key) limit {_POINTS}"
        )

    def write(self, path: Path, labels: Sequence[str]) -> None:
        """Needs `with_id`."""
        columns = {"id": "id"} | ({"group": "grp"} if self._by else {})
        for at, label in enumerate(labels):
            columns |= {f"{label}.{name}": f"{name}{at}" for name in ("tokens", "bytes", "nll")}
            for metric in ("cross_entropy", "bits_per_byte"):
                columns[f"{label}.{metric}"] = _figure(metric, at)
                if at and metric in self.metrics(at):
                    columns[f"{label}.{metric}_difference"] = f"{_figure(metric, at)} - {_figure(metric, 0)}"
        tables = self._tables(columns)
        first = next(tables)
        with closing(SingleFile(path, first.schema)) as file:
            file.add(first)
            for table in tables:
                file.add(table)
            file.finish()

    def _tables(self, columns: dict[str, str]) -> Iterator[pa.Table]:
        for batch in self._space.stream(
            f"select key, {', '.join(columns.values())} from joined order by key"
        ):
            places = self._space.places(batch["key"].to_numpy())
            yield pa.table([*places, *batch.columns[1:]], ["file", "row", *columns])

    def _same_setting(self, at: int, key: str) -> bool:
        return bool(self.runs[at].settings[key] == self.runs[0].settings[key])

    def _join(self, at: int, with_id: bool) -> int:
        """Returns the number of the run's rows."""
        space = self._space
        if at:
            load(space, self.runs[at], renamed=self.paired[at])
            earlier = "j.*"
        else:
            load(space, self.runs[at], self._by, {"id": "id"} if with_id else {})
            earlier = "key, grp, id" if with_id else "key, grp"
        join = "join joined j using (key)" if at else ""
        count: int = space.value("select count(*) from scores")
        own = ", ".join(f"s.{name} as {name}{at}" for name in ("nll", *UNITS))
        space.ask(
            f"""create or replace table joined as
            select {earlier}, {own} from scores s {join} where s.status = 'ok';
            drop table scores"""
        )
        if at and self._counts_bytes_alike(at):
            key = space.value(f"select min(key) from joined where bytes0 != bytes{at} or chars0 != chars{at}")
            if key is not None:
                file, row = space.place(key)
                raise different_text(self.runs[0], self.runs[at], f"{file} row {row} differs in length")
        return count

    def _counts_bytes_alike(self, at: int) -> bool:
        """The end of a context may count as text. How much depends on the tokenizer and the protocol."""
        deciding = ["context"]
        if self.runs[at].settings["context"]:
            deciding += ["tokenizer_fingerprint", "protocol"]
        return all(self._same_setting(at, key) for key in deciding)

    def _share_unknown_sizes(self) -> None:
        """Takes a document's bytes from every run if one run lacks them, so that all pool the same text.

        A run that has no document's bytes takes no part in this, since it is not compared by them.
        """
        counts = ", ".join(f"count(bytes{at})" for at in range(len(self.runs)))
        ((documents, *with_bytes),) = self._space.ask(f"select count(*), {counts} from joined")
        lacking = [f"bytes{at} is null" for at, count in enumerate(with_bytes) if 0 < count < documents]
        if lacking:
            cleared = (f"{unit}{at} = null" for at in range(len(self.runs)) for unit in TEXT_UNITS)
            self._space.ask(f"update joined set {', '.join(cleared)} where {' or '.join(lacking)}")

    def _differences(
        self, at: int, grp: str, before: dict[str, Totals], after: dict[str, Totals]
    ) -> dict[str, Differences]:
        found: dict[str, Differences] = {group: {} for group in before}
        for metric in self.metrics(at):
            unit, scale = METRICS[metric]
            for group, squares in self._squared_errors(at, grp, unit):
                value = getattr(after[group], metric) - getattr(before[group], metric)
                margin = before[group].sizes[unit].margin(squares / LN2**2 if scale == "bits" else squares)
                interval = None if margin is None else [value - margin, value + margin]
                found[group][metric] = Difference(value, interval)
                if metric == "cross_entropy" and math.isfinite(figures.exp(value + (margin or 0))):
                    ratios = interval and [math.exp(end) for end in interval]
                    found[group]["perplexity_ratio"] = Difference(math.exp(value), ratios)
        return found

    def _squared_errors(self, at: int, grp: str, unit: str) -> list[tuple[str, float]]:
        """By group. A document's errors in the two ratios mostly cancel, so a paired interval is narrow."""
        sums = (f"fsum(nll{n}) / sum({unit}{n}) as ratio{n}, sum({unit}{n}) as size{n}" for n in (0, at))
        errors = (f"(nll{n} - ratio{n} * {unit}{n}) / size{n}" for n in (0, at))
        sized = f"(from joined where {unit}0 is not null)"
        return self._space.ask(
            f"""select g, fsum(pow({" - ".join(errors)}, 2))
            from {sized} join (select {grp} as g, {", ".join(sums)} from {sized} group by 1) on g = {grp}
            group by g"""
        )


def _figure(metric: str, at: int) -> str:
    return figures.by_document(metric, str(at))
