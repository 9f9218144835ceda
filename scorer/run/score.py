"""Scores a corpus from its files to its output.

The result of a job.
"""

import logging
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from ..corpus import (
    ReadingOptions,
    as_patterns,
    check_inputs,
    find_inputs,
    refuse_duplicate_files,
    refuse_inapplicable_options,
)
from ..engine import Drift, Scorer, protocol_named
from ..errors import UsageError, positive
from ..metrics import Totals
from ..store import FileFailure, RunFolder, is_run_folder
from .cluster import Cluster
from .drift_guard import MAX_DRIFT, RunningGuard, check_limit, enforce, recorded_drift
from .feed import Feed
from .inputs import own_output, refuse_selection_beside_source
from .job import Job
from .joined_input import as_one_input
from .outputs import FileOutput, FolderOutput, is_single_file, output_path
from .progress import Int8Advice, Meter, Progress
from .resume import recorded_options
from .row_selection import Sample, Shard

Location = str | os.PathLike[str]

log = logging.getLogger("fastppl")


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary(Totals):
    """The totals of the whole run, earlier sittings and other shards included, and how they came about."""

    complete: bool
    failed_files: list[FileFailure]
    first_error: str | None
    settings: dict[str, Any]
    tokens_per_second: float | None
    drift: Drift | None  # at a reduced precision

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "complete": self.complete,
            "failed_files": [asdict(each) for each in self.failed_files],
            "first_error": self.first_error,
            "tokens_per_second": self.tokens_per_second,
            **({"drift": asdict(self.drift)} if self.drift else {}),
            "settings": self.settings,
        }


def score_corpus(
    model: Location | Scorer,
    inputs: Location | Iterable[Location],
    output: Location | None = None,
    *,
    text_column: str | None = None,
    keep_columns: Sequence[str] = (),
    format: str | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    quoting: str = "auto",
    column_names: Sequence[str] = (),
    split: str | None = None,
    max_bytes: int | None = None,
    context: str | None = None,
    sample: float | None = None,
    seed: int = 0,
    limit: int | None = None,
    shard: str | tuple[int, int] | None = None,
    drop_rows: str | Sequence[str] = (),
    ray: str | None = None,
    max_drift: float = MAX_DRIFT,
    on_progress: Callable[[Progress], None] | None = None,
    **scoring: Any,
) -> Summary:
    """Scores every record of `inputs`: files, folders, globs or URLs. `scoring` takes `Scorer`'s keywords.

    `output` is a run folder, which the same call resumes, or a new .csv, .jsonl or .parquet file.
    Unless they are given, `text_column` is "text" and `split` is "file".
    """
    if isinstance(model, Scorer) and scoring:
        raise UsageError(f"Give {', '.join(scoring)} to the Scorer itself.")
    limit, part = positive("--limit", limit), Shard.parse(shard)
    check_limit(max_drift)
    reading_options: dict[str, Any] = {
        "text_column": text_column,
        "keep_columns": keep_columns,
        "encoding": encoding,
        "delimiter": delimiter,
        "quoting": quoting,
        "column_names": column_names,
        "split": split,
        "max_bytes": max_bytes,
        "context": context,
    }
    reading_options = {name: value for name, value in reading_options.items() if value is not None}
    reading = ReadingOptions(**reading_options)
    given = model.settings if isinstance(model, Scorer) else scoring
    protocol, chosen = protocol_named(given.get("protocol", "document")), Sample(sample, seed)
    by_row = {"--shard": shard, "--sample": sample, "--keep-columns": keep_columns, "--context": context}
    if protocol.unit != "document" and (option := next((key for key in by_row if by_row[key]), None)):
        raise UsageError(
            f"--protocol {protocol.name} scores all the text as one document, so it takes no {option}."
        )
    cluster = None if ray is None else Cluster(ray, scoring.get("threads"), given.get("device", "auto"))
    path = output_path(os.fspath(output)) if output else None
    drop_rows = [drop_rows] if isinstance(drop_rows, str) else list(drop_rows)
    if drop_rows and (not path or is_single_file(path)):
        raise UsageError("--drop-rows is for a run folder. Name one with -o.")
    patterns = as_patterns([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    files = find_inputs(patterns, format, own_output(path, patterns))
    begun = RunFolder(path).manifest() if path and is_run_folder(path) else None
    # A run that has begun goes on as it began, unless it takes in other files.
    if begun is None or _base_names(source.name for source in files) - _base_names(begun.inputs):
        refuse_inapplicable_options(files, reading_options)
        refuse_duplicate_files(files)
        refuse_selection_beside_source(patterns, files)
    check_inputs(files[:1], reading)  # A wrong column fails before a model is exported.
    joined = None
    is_cut = False
    if protocol.unit != "document":
        whole_text, is_cut = as_one_input(files, reading, limit, protocol)
        files = [whole_text]
        joined = asdict(reading) | {"limit": limit}
        reading, limit = ReadingOptions(), None
    scoring |= {"device": "cpu"} if cluster else {}
    if begun and not isinstance(model, Scorer):
        # The run's own graph is known by now, so no bundle is exported for another.
        scoring = recorded_options(begun, scoring)
    scorer = model if isinstance(model, Scorer) else Scorer(model, **scoring)
    job = Job(scorer, files, reading, limit, part, chosen, max_drift, joined, is_cut, drop_rows)

    with ExitStack() as stack:
        if cluster:
            stack.enter_context(cluster.connected())
        sink = (
            FolderOutput(job, path, stack)
            if path and not is_single_file(path)
            else FileOutput(job, path, stack)
        )
        if sink.earlier.totals.documents:
            log.info("%s holds %s rows; going on with the rest.", path, f"{sink.earlier.totals.documents:,}")
        feed = Feed(sink.job, sink.manifest, sink.earlier, sink.saved, sink.tell)
        scorer = sink.job.scorer  # It has the int8 graph that the run was begun with.
        listeners: list[Callable[[Progress], None]] = [on_progress, Int8Advice(scorer)] if on_progress else []
        meter = Meter(listeners, lambda: feed.text_bytes, feed.saved_bytes() if on_progress else 0)
        stream = partial(cluster.stream, scorer) if cluster else scorer.stream
        guard = RunningGuard(sink.job, feed, sink.update)
        for documents in guard.legs():
            with closing(stream(documents, meter.count, sink.ordered)) as tables:
                for scores in tables:
                    sink.add(scores)
            guard.check_leg()
        manifest, ledger = sink.finish()
        guard.check_unsampled(manifest, ledger)
    # The output is whole by now, so too much drift loses no row.
    drift = recorded_drift(sink.manifest)
    enforce(drift, scorer.precision, max_drift)
    return Summary(
        **vars(ledger.totals),
        complete=manifest.is_complete(ledger),
        failed_files=manifest.failures(ledger),
        first_error=ledger.first_error and "{} row {}: {}".format(*ledger.first_error),
        settings=sink.job.settings,
        drift=drift,
        tokens_per_second=meter.progress.tokens_per_second,
    )


def _base_names(names: Iterable[str]) -> Counter[str]:
    """A resume may name the same files from another root."""
    return Counter(map(posixpath.basename, names))


def score_texts(
    model: Location,
    texts: Sequence[str],
    *,
    context: str | None = None,
    max_drift: float = MAX_DRIFT,
    **scoring: Any,
) -> tuple[Summary, list[dict[str, Any]]]:
    """Scores each text as a document, as `fastppl score --text` does. Returns the summary and the rows."""
    check_limit(max_drift)
    scorer = Scorer(model, **scoring)
    meter = Meter()
    drift = None if scorer.precision == "fp32" else scorer.drift(texts)
    enforce(drift, scorer.precision, max_drift)
    documents = scorer.documents(texts, None if context is None else [context] * len(texts))
    scores = pa.concat_tables(scorer.stream(documents, meter.count))
    rows = scores.to_pylist()
    summary = Summary(
        **vars(Totals.from_table(scores)),
        complete=True,
        failed_files=[],
        first_error=next((row["error"] for row in rows if row["error"]), None),
        settings=scorer.settings | {"context": context},
        drift=drift,
        tokens_per_second=meter.progress.tokens_per_second,
    )
    return summary, rows
