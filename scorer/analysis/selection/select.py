"""Chooses the records of a run by their scores, and copies them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from ...corpus.copying import LOST_RECORD_ERRORS
from ...errors import InputError, UsageError
from ...store.manifest import stopped_at_limit
from ..run import Run, refuse_inside_run
from .choice import WRITTEN_COLUMNS, Choice, Filter, bucket_names, score_schema
from .criteria import Criterion, GivenBand, GivenBands, GivenBuckets, read_criteria
from .cutoffs import CutoffSource, incomplete_run_error, own_cutoffs
from .metrics import Metric, MetricValues, find_metrics
from .result import Selection
from .writer import SelectionWriter, run_fingerprint

_Path = str | os.PathLike[str]


def select(
    run: _Path,
    output: _Path,
    *,
    metric: str | Mapping[str, GivenBands] | None = None,
    percentiles: GivenBand | None = None,
    range: GivenBand | None = None,
    buckets: GivenBuckets | None = None,
    by: str | None = None,
    cutoffs_from: _Path | None = None,
    minus: _Path | None = None,
    with_scores: bool = False,
    skip_damaged: bool = False,
    inputs: _Path | None = None,
) -> Selection:
    """Copies a run's input files in their own formats, with only the records whose scores lie in a band.

        select("run", "middle", metric="bits_per_byte", percentiles=(10, 90))
        select("run", "split", metric="perplexity", buckets={"head": (0, 30), "rest": (30, 100)}, by="lang")
        select("run", "kept", metric={"perplexity": {"percentiles": ":50"}, "tokens": {"range": "100:"}})

    A band is a pair such as `(10, 90)` or `(None, 30)`, or the command's text, such as "10:90" or ":30".

    Args:
        run: A complete run folder.
        output: A new or empty folder. If the copying is interrupted, the same call finishes it.
        metric: The column of numbers to choose by. For several, give a dict that has each column's band
            under the name of its keyword. A record must then lie in all the bands.
        percentiles: The band of percentiles to keep, from 0 to 100. Both ends belong to it.
        range: The band of values to keep. Both ends belong to it.
        buckets: Bands of percentiles by name, as a dict or as "head=:30,tail=30:". Each is written to the
            subfolder of its name, and leaves out its upper end unless that is open.
        by: A column of the inputs, or "file" or "folder". Each of its groups has percentiles of its own.
        cutoffs_from: A run of the same model to take the percentiles from. It may be a sample.
        minus: A run of the same records, whose scores are subtracted from those of `run`. Sizes such as
            `tokens`, and the columns of the inputs, stay as they are.
        with_scores: Add `tokens`, `cross_entropy`, `perplexity`, `bits_per_byte` and the metrics to each
            record, under the prefix `fastppl_`. Without a `metric`, every record is then written.
        skip_damaged: Leave out the files that could not be read to their end.
        inputs: The folder or URL that the run's inputs have moved to, if they have.

    Returns:
        The cut-offs, and the counts of what was kept and dropped. Its `to_dict()` is what `--json` prints.

    Raises:
        fastppl.errors.UsageError: The keywords cannot work.
        fastppl.errors.InputError: A run does not fit, or an input is missing or has changed.
        fastppl.errors.OutputError: The output folder holds something else.
        OSError: A file cannot be read or written, as when the disk is full.
    """
    criteria = read_criteria(metric, {"percentiles": percentiles, "range": range, "buckets": buckets})
    if not criteria and not with_scores:
        raise UsageError("Give a --metric with its band, or --with-scores to write every record.")
    scored = Run(os.fspath(run), None if inputs is None else os.fspath(inputs), skip_damaged)
    _require_all_records(scored)
    if not criteria:
        _refuse_lost_records(scored)
    folder = Path(output)
    refuse_inside_run(folder)
    subtracted = None if minus is None else Run(os.fspath(minus), skip_damaged=skip_damaged)
    reference = None if cutoffs_from is None else Run(os.fspath(cutoffs_from), skip_damaged=skip_damaged)
    metrics = find_metrics(scored, criteria, subtracted)

    note = _describe(criteria, metrics, by, {"minus": subtracted, "cutoffs_from": reference}, with_scores)
    writer = SelectionWriter(scored, folder, bucket_names(criteria), note)
    if with_scores:
        writer.require_room(score_schema(metrics).names)
    cutoff_source = CutoffSource(reference, scored, criteria, by, subtracted) if reference else None
    find_cutoffs = cutoff_source.cutoffs if cutoff_source else own_cutoffs
    values = MetricValues(scored, metrics, by, subtracted, WRITTEN_COLUMNS if with_scores else ["tokens"])
    filters = [
        Filter(criterion, metric, find_cutoffs(values, criterion, metric))
        for criterion, metric in zip(criteria, metrics, strict=True)
    ]
    choice = Choice(values, filters, with_scores)
    files = writer.write(choice.of_file)

    numbers = {name: number for number, name in enumerate(values.groups.names)}
    groups = {name: choice.counts(numbers[name]) for name in sorted(numbers)}
    overall = groups.pop("") if by is None else choice.counts()
    return Selection(folder, files, [metric.label for metric in metrics], by, overall, groups, scored.skipped)


def _require_all_records(run: Run) -> None:
    if run.settings["sample"]:
        raise InputError(
            f"{run.path} is a sample, so most records have no score to be chosen by. "
            "It can give the percentiles for a whole run, with --cutoffs-from."
        )
    if not run.complete and stopped_at_limit(run.settings, run.ledger.totals.documents):
        raise InputError(
            f"{run.path} is not complete: it stopped at --limit, so the later records have no score to be "
            "chosen by. Resume it without --limit, or score a file that has only the first records."
        )
    if not run.complete:
        raise incomplete_run_error(run)


def _refuse_lost_records(run: Run) -> None:
    """Raises InputError if there is a failed record whose content cannot be had."""
    if not run.ledger.totals.failed:
        return
    for batch in run.batches(["error"]):
        all_lost = batch.filter(pc.match_substring_regex(batch["error"], LOST_RECORD_ERRORS))
        for lost in all_lost[:1].to_pylist():
            raise InputError(
                f"{lost['file']} row {lost['row']} cannot be copied: {lost['error']}. "
                "To leave out the records that were not scored, add `--metric tokens --range 1:`."
            )


def _describe(
    criteria: Sequence[Criterion],
    metrics: Sequence[Metric],
    by: str | None,
    other_runs: Mapping[str, Run | None],
    with_scores: bool,
) -> dict[str, Any]:
    """Returns all that decides the copies, apart from the run. Folders store it, so its form must stay."""
    described = [
        {"metric": metric.column} | criterion.describe_bands()
        for criterion, metric in zip(criteria, metrics, strict=True)
    ]
    note: dict[str, Any] = described[0] if len(described) == 1 else {"metrics": described}
    note["by"] = by
    note |= {option: run_fingerprint(run) for option, run in other_runs.items() if run}
    return note | ({"with_scores": True} if with_scores else {})
