"""Turns bands into cut-offs, which are the values at their ends in each group."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, UsageError
from ...metrics import UNITS
from ...options import ALL_OPTIONS, flag_name
from ...store.manifest import stopped_at_limit
from ..quantiles import group_quantiles, group_sizes
from ..run import Run
from .criteria import Criterion
from .metrics import Metric, MetricValues, find_metrics

# The shape is [groups, bands, 2], for the low end and the high one. NaN stands for no cut-off.
Cutoffs = NDArray[np.float64]

# Runs that differ in one of these give the same text other scores.
_SCORE_SETTINGS = (
    "model_fingerprint",
    "tokenizer_fingerprint",
    "protocol",
    "window",
    "stride",
    "start_token",
)
_TEXT_SETTINGS = ("max_bytes", "context", "turns", "chat_template")


def own_cutoffs(values: MetricValues, criterion: Criterion, metric: Metric) -> Cutoffs:
    """Returns a criterion's cut-offs. An open end of percentiles is the group's lowest or highest value."""
    bands = criterion.bands.values()
    shape = len(values.groups.names), len(bands), 2
    if not criterion.in_percentiles:
        return np.broadcast_to(np.array([[band.low, band.high] for band in bands], float), shape)
    percentiles = [[band.low or 0, 100 if band.high is None else band.high] for band in bands]
    return _quantiles(values, metric, np.ravel(percentiles) / 100).reshape(shape)


class CutoffSource:
    """The run of --cutoffs-from, whose percentiles stand in for those of `run` in each group by `by`."""

    def __init__(
        self, source: Run, run: Run, criteria: Sequence[Criterion], by: str | None, minus: Run | None
    ) -> None:
        self._source = source
        self._by = by
        criteria = [criterion for criterion in criteria if criterion.in_percentiles]
        if not criteria:
            raise UsageError("--cutoffs-from gives percentiles, so it needs --percentiles or --buckets.")
        # A run that is still going has seen only its first files, and would give other cut-offs on a resume.
        if not source.complete and not stopped_at_limit(source.settings, source.ledger.totals.documents):
            raise incomplete_run_error(source)
        metrics = find_metrics(source, criteria, None)
        self._require_same_scale(run, metrics)
        if minus and any(metric.is_score for metric in metrics):
            metrics = find_metrics(source, criteria, minus)
        self._metrics = {
            criterion.metric: metric for criterion, metric in zip(criteria, metrics, strict=True)
        }
        try:
            self._values = MetricValues(source, metrics, by, minus)
        except InputError as error:
            raise InputError(f"No cut-offs can be taken from {source.path}. {error}") from None

    def cutoffs(self, values: MetricValues, criterion: Criterion, metric: Metric) -> Cutoffs:
        """Returns what `own_cutoffs` does, but from this run. An open end has no cut-off."""
        if not criterion.in_percentiles:
            return own_cutoffs(values, criterion, metric)
        known = own_cutoffs(self._values, criterion, self._metrics[criterion.metric])
        by_group = dict(zip(self._values.groups.names, known, strict=True))
        cutoffs = np.full((len(values.groups.names), len(criterion.bands), 2), np.nan)
        for number, name in enumerate(values.groups.names):
            cutoffs[number] = by_group.get(name, np.nan)
        sizes = group_sizes(partial(values.with_groups, metric), len(cutoffs))
        lacking = np.flatnonzero(np.isnan(cutoffs[:, 0, 0]) & (sizes > 0))
        if len(lacking):
            example = values.groups.names[lacking[0]]
            groups = f" in {len(lacking):,} group(s) by {self._by}, such as {example!r}" if self._by else ""
            raise InputError(
                f"{self._source.path} has no {metric.label}{groups}. "
                "Take the cut-offs from a run that has more of the records."
            )
        is_open = [[band.low is None, band.high is None] for band in criterion.bands.values()]
        return np.where(is_open, np.nan, cutoffs)

    def _require_same_scale(self, run: Run, metrics: Sequence[Metric]) -> None:
        deciding: list[str] = []
        if any(metric.is_score for metric in metrics):
            deciding = [*_SCORE_SETTINGS, *_TEXT_SETTINGS]
        elif any(metric.column == "tokens" for metric in metrics):
            deciding = ["tokenizer_fingerprint", *_TEXT_SETTINGS]
        elif any(metric.column in UNITS for metric in metrics):
            deciding = list(_TEXT_SETTINGS)
        for name in deciding:
            if self._source.settings.get(name) != run.settings.get(name):
                setting = flag_name(name) if name in ALL_OPTIONS else name.removesuffix("_fingerprint")
                raise InputError(
                    f"{self._source.path} was scored with another {setting} than {run.path}, so its "
                    "percentiles do not fit. Score both alike, or give the cut-offs as a --range."
                )


def incomplete_run_error(run: Run) -> InputError:
    """Returns the error for a run that lacks some of its records."""
    advice = " If there is none, --skip-damaged leaves such files out." if run.lacks_only_damaged else ""
    return InputError(f"{run.path} is not complete: {run.why_incomplete}.{advice}")


def _quantiles(values: MetricValues, metric: Metric, levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns each group's quantiles, over its rows that have a value."""
    return group_quantiles(partial(values.with_groups, metric), len(values.groups.names), levels)
