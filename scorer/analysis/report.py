"""A run's pooled metrics, their spread over documents, its groups, and its most extreme documents."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, UsageError
from ..metrics import Totals
from ..wording import HEADLINE_METRICS, METRIC_FORMATS, OPTION_OF_METRIC
from . import pages, statistics
from .database import Database, load_scores, open_database
from .results import QUANTILES, Distribution, MetricQuantiles, Report, default_metric
from .run import FileRow, Run
from .statistics import EXTREME_DOCUMENTS

_DECILES = tuple(percent / 100 for percent in range(10, 100, 10))
_LARGE_GROUP = 1000
_OK_SCORES = "(from scores where status = 'ok')"


class Decile(NamedTuple):
    """The cut-off of `select --percentiles :PERCENT`, and the row of the last document that it keeps."""

    percent: int
    cutoff: float
    row: dict[str, Any]


def report(
    run: str | os.PathLike[str],
    *,
    by: str | None = None,
    metric: str | None = None,
    html: str | os.PathLike[str] | None = None,
    inputs: str | os.PathLike[str] | None = None,
) -> Report:
    """Summarizes a run of any size, as `fastppl report` does.

    Args:
        run: A run folder from `score_corpus`. If it is unfinished, the rows saved so far are used.
        by: A column of the inputs, or "file" or "folder", by which to group the documents.
        metric: The metric of the ranking, the groups' quantiles and the page. It is "cross_entropy",
            "perplexity" or "bits_per_byte", or "ifd" or a column of `signals` if the run has that. The
            default is bits per byte, or cross-entropy if the run has no sizes in bytes.
        html: A file to write a page to, with charts and sample texts. It replaces only an earlier page.
        inputs: The folder or URL that the run's inputs have moved to, if they have.

    Returns:
        A `Report`, whose `to_dict()` is what `--json` prints. Its quantiles are exact, and are the cut-offs
        that `select` takes for the same percentiles.

    Raises:
        UsageError: The run has no such metric, or `by` makes too many groups.
        InputError: The folder holds no run, or `by` needs inputs that are missing or changed.
        OutputError: The run is damaged, or the page cannot be written.
    """
    if html:
        pages.check_page_path(Path(html))
    opened = Run(os.fspath(run), os.fspath(inputs) if inputs else None)
    ranked_by = _choose_metric(opened, metric)
    has_ifd = "ifd" in _metrics_of(opened)
    group_metrics = list(dict.fromkeys([ranked_by, "ifd"] if has_ifd else [ranked_by]))
    metrics = [name for name in METRIC_FORMATS if name in HEADLINE_METRICS or name in group_metrics]
    with open_database(opened) as db:
        # `select` goes by these same columns, so a figure here is its cut-off to the last bit.
        load_scores(db, opened, by, extra={name: name for name in metrics})
        groups = statistics.with_windows(statistics.totals_by_group(db, "scores"), opened)
        levels = sorted({*QUANTILES, *_DECILES})
        overall = {name: statistics.quantiles(db, _OK_SCORES, name, levels)[0] for name in metrics}
        quantiles = {name: {level: overall[name][level] for level in QUANTILES} for name in metrics}
        group_quantiles = _group_quantiles(db, list(groups), group_metrics) if by else {}
        distribution = _distribution(db, ranked_by, quantiles, groups, group_quantiles)
        highest = _first_documents(db, ranked_by, "desc", EXTREME_DOCUMENTS)
        lowest = _first_documents(db, ranked_by, "asc", EXTREME_DOCUMENTS)
        cutoffs = {level: overall[ranked_by][level] for level in _DECILES if html}
        samples = [
            (round(100 * level), cutoff, _first_documents(db, ranked_by, "desc", 1, at_most=cutoff)[0])
            for level, cutoff in cutoffs.items()
            if cutoff is not None
        ]
    documents = {*highest, *lowest, *(document for _, _, document in samples)}
    rows = opened.look_up(documents, ["id", "tokens", "bytes", *metrics])
    result = Report(
        run=opened,
        totals=sum(groups.values(), Totals()),
        quantiles=quantiles,
        ranked_by=ranked_by,
        highest=[rows[document] for document in highest],
        lowest=[rows[document] for document in lowest],
        by=by,
        groups=groups if by else {},
        group_quantiles=group_quantiles,
        distribution=distribution,
    )
    if html:
        deciles = [Decile(percent, cutoff, rows[document]) for percent, cutoff, document in samples]
        excerpts = pages.read_excerpts(opened, [] if opened.settings["joined"] else rows.values())
        pages.write_page(Path(html), "report.html", report=result, deciles=deciles, excerpts=excerpts)
    return result


def _metrics_of(run: Run) -> list[str]:
    return [name for name in METRIC_FORMATS if name in run.schema.names and not run.is_kept(name)]


def _choose_metric(run: Run, metric: str | None) -> str:
    if metric is None:
        return default_metric(run.ledger.totals)
    if metric not in _metrics_of(run):
        advice = "Choose one of them."
        if metric in OPTION_OF_METRIC:
            advice = f"Choose one of them, or score again with {OPTION_OF_METRIC[metric]}."
        raise UsageError(f"--metric is {metric!r}; {run.path} has {', '.join(_metrics_of(run))}. {advice}")
    if metric == "bits_per_byte" and run.ledger.totals.bytes is None:
        raise InputError(
            f"{run.path} has no bits per byte, since each document has unknown or unscored tokens. "
            "Choose another --metric."
        )
    return metric


def _group_quantiles(db: Database, names: list[str], metrics: list[str]) -> dict[str, MetricQuantiles]:
    groups: dict[str, MetricQuantiles] = {name: {} for name in names}
    for metric in metrics:
        quantiles = statistics.quantiles(db, _OK_SCORES, metric, QUANTILES, names)
        for name, of_group in zip(names, quantiles, strict=True):
            groups[name][metric] = of_group
    return groups


def _distribution(
    db: Database,
    metric: str,
    quantiles: MetricQuantiles,
    groups: dict[str, Totals],
    group_quantiles: dict[str, MetricQuantiles],
) -> Distribution | None:
    """The bins span nearly all documents, and most of each group shown. Perplexity's are logarithmic."""
    ends = [quantiles[metric][0.01], quantiles[metric][0.99]]
    medians = {name: group[metric][0.5] for name, group in group_quantiles.items()}
    names = pages.shown_groups(groups, medians)
    for name in names:
        # One stray document decides a small group's outer quantiles, and would stretch the bins.
        levels = (0.01, 0.99) if groups[name].documents >= _LARGE_GROUP else (0.1, 0.9)
        ends += [group_quantiles[name][metric][level] for level in levels]
    known_ends = [math.log(end) if metric == "perplexity" else end for end in ends if end is not None]
    if not known_ends:
        return None
    value = "ln(perplexity)" if metric == "perplexity" else metric
    overall = statistics.histogram(db, _OK_SCORES, value, min(known_ends), max(known_ends))
    by_group = statistics.group_histograms(db, _OK_SCORES, value, "group_name", names, *overall[:2])
    return Distribution(overall, by_group)


def _first_documents(
    db: Database, metric: str, direction: str, count: int, at_most: float = math.inf
) -> list[FileRow]:
    """Returns the first documents in the order of a metric, among those where that is `at_most`."""
    sql = f"""select key from {_OK_SCORES} where isfinite({metric}) and {metric} <= $1
        order by {metric} {direction}, key limit {count}"""
    return [db.decode_key(key) for (key,) in db.query(sql, at_most)]
