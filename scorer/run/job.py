"""Scores a corpus from its files to its output."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus import DOCUMENTS, Corpus, Input, Reading, find_inputs, is_compressed, survey
from ..engine import SCORES, Drift, Scorer, as_documents
from ..errors import UsageError, positive
from ..metrics import Totals
from ..store import SUFFIXES, RunFolder, SingleFile, is_run_folder
from .guard import MAX_DRIFT, check_limit, enforce
from .progress import Meter, Progress
from .summary import Summary

Location = str | os.PathLike[str]

SCHEMA = pa.schema([*map(DOCUMENTS.field, ("file", "row", "id")), *SCORES])

log = logging.getLogger("fastppl")


def score_corpus(
    model: Location | Scorer,
    inputs: Location | Iterable[Location],
    output: Location | None = None,
    *,
    text_column: str = "text",
    format: str | None = None,
    encoding: str = "utf-8",
    split: str = "file",
    limit: int | None = None,
    max_drift: float = MAX_DRIFT,
    on_progress: Callable[[Progress], None] | None = None,
    **scoring: Any,
) -> Summary:
    """Scores every record of `inputs`: files, folders or globs. `scoring` takes the keywords of `Scorer`.

    `output` is a run folder, which the same call resumes, or a new .csv, .jsonl or .parquet file.
    """
    limit = positive("--limit", limit)
    if isinstance(model, Scorer) and scoring:
        raise UsageError(f"Give {', '.join(scoring)} to the Scorer itself.")
    check_limit(max_drift)
    reading = Reading(text_column, encoding, split)
    files = find_inputs([inputs] if isinstance(inputs, str | os.PathLike) else inputs, format, is_run_folder)
    corpus = Corpus(files, reading, limit)
    scorer = model if isinstance(model, Scorer) else Scorer(model, **scoring)
    settings = scorer.settings | asdict(reading) | {"limit": limit}
    meter = Meter(on_progress)

    with ExitStack() as stack:
        store = stack.enter_context(closing(_open_store(Path(output), settings, files))) if output else None
        drift = Drift(**store.drift) if store and store.drift else None
        if scorer.precision != "fp32" and not drift:
            log.info("Checking %s against fp32 on a sample of the input.", scorer.precision)
            drift = scorer.drift(survey(corpus.inputs, reading, limit).texts)
        enforce(drift, scorer.precision, max_drift)
        if store:
            store.begin(asdict(drift) if drift else None)
        totals, first_error = store.earlier if store else Totals(), None
        if totals.documents:
            log.info("Resuming after the %d rows in %s.", totals.documents, output)
        documents = meter.watch(corpus, store.missing if store else lambda batch: batch)
        for scores in stack.enter_context(closing(scorer.stream(documents, meter.count))):
            if store:
                store.append(scores)
            totals += Totals.from_table(scores)
            first_error = first_error or _first_error(scores)
        if store:
            store.finish(
                {"complete": corpus.complete, "failed_files": [asdict(each) for each in corpus.failures]}
            )
    return Summary(
        **vars(totals),
        complete=corpus.complete,
        failed_files=corpus.failures,
        first_error=first_error,
        settings=settings,
        drift=drift,
        tokens_per_second=meter.progress.tokens_per_second,
    )


def score_text(model: Location, text: str, *, max_drift: float = MAX_DRIFT, **scoring: Any) -> Summary:
    """Scores one text, as `fastppl score --text` does."""
    check_limit(max_drift)
    scorer, meter = Scorer(model, **scoring), Meter()
    drift = None if scorer.precision == "fp32" else scorer.drift([text])
    enforce(drift, scorer.precision, max_drift)
    scores = pa.concat_tables(scorer.stream(as_documents([text]), meter.count))
    return Summary(
        **vars(Totals.from_table(scores)),
        complete=True,
        failed_files=[],
        first_error=scores["error"][0].as_py(),
        settings=scorer.settings,
        drift=drift,
        tokens_per_second=meter.progress.tokens_per_second,
    )


def _open_store(output: Path, settings: dict[str, Any], files: Iterable[Input]) -> RunFolder | SingleFile:
    if output.suffix.lower() in SUFFIXES:
        return SingleFile(output, SCHEMA)
    if is_compressed(output):
        raise UsageError(f"-o {output}: a single file is written uncompressed, as {', '.join(SUFFIXES)}.")
    return RunFolder(output, SCHEMA, settings, {each.name: each.identity() for each in files})


def _first_error(scores: pa.Table) -> str | None:
    failed = scores.filter(pc.is_valid(scores["error"]))[:1].to_pylist()
    return "{file} row {row}: {error}".format(**failed[0]) if failed else None
