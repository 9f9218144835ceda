"""The entry points of `fastppl score`: a corpus from its files to its output, or a few texts."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any

import pyarrow as pa

from ..conversations import has_conversations
from ..corpus.reader import check_inputs
from ..drift import Drift
from ..engine.protocols import PROTOCOLS
from ..engine.scorer import Scorer
from ..errors import UsageError
from ..metrics import Totals
from ..options import JobOptions, ReadingOptions, ScoringOptions, declared, documents_options, keywords_for
from ..store.claims import Claim, announce
from ..store.folder import RunFolder, is_run_folder
from ..store.ledger import FileFailure
from ..store.shards import Shard
from .cluster.connection import Cluster
from .drift_guard import DriftGuard, enforce_drift_limit
from .feed import Feed
from .inputs import Location, find_corpus, first_conversations
from .job import WITHOUT_CHAT, Job
from .joined_input import join_inputs, refuse_record_options
from .outputs import FileOutput, FolderOutput, is_single_file, output_path
from .plan import with_chat_settings
from .progress import Int8Advice, Progress, ProgressMeter, ProgressNotes
from .resume import recorded_choices, with_recorded_reading

log = logging.getLogger("fastppl")


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary(Totals):
    """The `Totals` of a whole run, with its earlier invocations and other shards, and how they came about.

    Attributes:
        complete: Whether every input was scored to its end, by all shards.
        failed_files: The inputs that could not be read to their end.
        first_error: The place and the cause of the first row that failed, if any did.
        settings: The model, and all else that decides the scores.
        tokens_per_second: The speed of this call alone, without loading the model.
        drift: How far int8 or fp16 moved the scores of a sample. It is None in fp32.
    """

    complete: bool
    failed_files: list[FileFailure]
    first_error: str | None
    settings: dict[str, Any]
    tokens_per_second: float | None
    drift: Drift | None

    def to_dict(self) -> dict[str, Any]:
        """Returns what `fastppl score --json` prints."""
        return super().to_dict() | {
            "complete": self.complete,
            "failed_files": [asdict(failure) for failure in self.failed_files],
            "first_error": self.first_error,
            "tokens_per_second": self.tokens_per_second,
            **({"drift": asdict(self.drift)} if self.drift else {}),
            "settings": self.settings,
        }


@documents_options(ReadingOptions, JobOptions, ScoringOptions)
def score_corpus(
    model: Location | Scorer,
    inputs: Location | Iterable[Location],
    output: Location | None = None,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Summary:
    """Scores every record of a corpus of any size, as `fastppl score` does, and returns the `Summary`.

    Args:
        model: A Hub id, a checkpoint folder, a bundle, or a `Scorer`. A `Scorer` has its own options, so the
            keywords from `precision` on may not be given with one.
        inputs: One or more files, folders, globs or URLs.
        output: A run folder, which the same call resumes, or a new .csv, .jsonl or .parquet file. Without
            one, no rows are written.
        on_progress: A function that is called after each batch with the job's `Progress`.
    """
    reading = ReadingOptions.from_keywords(options)
    job_options = JobOptions(**keywords_for(JobOptions, options))
    not_for_model = declared(ReadingOptions, JobOptions)
    model_keywords = {name: value for name, value in options.items() if name not in not_for_model}
    scoring = ScoringOptions(**model_keywords)
    if isinstance(model, Scorer):
        if model_keywords:
            raise UsageError(f"Give {', '.join(model_keywords)} to the Scorer itself.")
        scoring = model.options
    protocol = PROTOCOLS[scoring.protocol]
    refuse_record_options(protocol, options)
    shard = Shard.parse(job_options.shard)
    cluster = None
    if job_options.ray is not None:
        cluster = Cluster(job_options.ray, model_keywords.get("threads"), scoring.device)
        model_keywords["device"] = "cpu"
    path = output_path(output) if output else None
    folder = path if path and not is_single_file(path) else None
    if job_options.drop_rows and not folder:
        raise UsageError("--drop-rows is for a run folder. Name one with -o.")

    with ExitStack() as stack:
        starting = stack.enter_context(ExitStack())
        if folder:
            limit = job_options.limit if protocol.unit == "document" else None
            starting.enter_context(announce(folder, Claim(shard.index, shard.count, limit)))
        begun = RunFolder(folder).manifest() if folder and is_run_folder(folder) else None
        if begun:
            reading = with_recorded_reading(reading, begun)
        files = find_corpus(inputs, options, path, begun)
        check_inputs(files[:1], reading)  # A wrong column should fail before a model is exported.
        conversations = []
        if not begun or begun.settings["chat_template"]:  # A run of plain text reads no saved record again.
            conversations = first_conversations(files, reading, options | {"ifd": scoring.ifd})
        joined = None
        if protocol.unit != "document":
            joined = join_inputs(files, reading, job_options.limit, protocol)
            files = [joined.source]
            reading = ReadingOptions()
        if not isinstance(model, Scorer):
            if begun:  # The run's own choices come first, so that no bundle of another graph is exported.
                model_keywords |= recorded_choices(begun, is_start_open=scoring.start_token == "auto")
            model = Scorer(model, **model_keywords)
        if conversations:
            model.check_conversations()

        is_chat = bool(conversations)
        conversation_bytes = fmean(len(text.encode()) for text in conversations) if conversations else None
        job = Job(model, files, reading, job_options, shard, joined, is_chat, conversation_bytes)
        if cluster:
            stack.enter_context(cluster.connected())
        opened = FolderOutput(job, folder, stack) if folder else FileOutput(job, path, stack)
        starting.close()
        summary = _score_into(opened, cluster, on_progress)
    # The output is whole by now, so too much drift loses no row.
    enforce_drift_limit(summary.drift, model.precision, job_options.max_drift)
    return summary


def _score_into(
    output: FolderOutput | FileOutput, cluster: Cluster | None, on_progress: Callable[[Progress], None] | None
) -> Summary:
    """Scores the rows that the output still lacks."""
    job = output.job  # A run folder has given it the names and the int8 graph that the run began with.
    feed = Feed(job, output.manifest, output.earlier, output.saved_rows, output.record)
    listeners: list[Callable[[Progress], None]] = [ProgressNotes(job, output.note_progress)]
    if on_progress:
        listeners += [on_progress, Int8Advice(job.scorer)]
    meter = ProgressMeter(listeners, feed.estimate.text_bytes, feed.saved_text_bytes())
    stream = partial(cluster.stream, job.scorer) if cluster else job.scorer.stream
    guard = DriftGuard(job, feed, output.update_manifest)
    for documents in guard.stages():
        noted = map(partial(_note_conversations, output), documents)
        with closing(stream(noted, meter.count, output.is_ordered)) as tables:
            for scores in tables:
                output.add(scores)
        guard.check_stage()
    manifest, ledger = output.finish()
    guard.check_unsampled(manifest, ledger)
    return Summary(
        **vars(ledger.totals),
        complete=manifest.is_complete(ledger),
        failed_files=manifest.failures(ledger),
        first_error=ledger.first_error and "{} row {}: {}".format(*ledger.first_error),
        settings=job.settings | {name: manifest.settings[name] for name in WITHOUT_CHAT},
        drift=output.manifest.worst_drift,
        tokens_per_second=meter.progress.tokens_per_second,
    )


def _note_conversations(output: FolderOutput | FileOutput, documents: pa.RecordBatch) -> pa.RecordBatch:
    """Has the run record its chat template before the first conversation is scored, however late that is."""
    if has_conversations(documents):
        noted = with_chat_settings(output.job, output.manifest)
        if noted.settings != output.manifest.settings:
            output.update_manifest(partial(with_chat_settings, output.job))
    return documents


def score_texts(
    model: Location, texts: Sequence[str], *, context: str | None = None, **options: Any
) -> tuple[Summary, list[dict[str, Any]]]:
    """Scores each text as a document, as `fastppl score --text` does. Returns the summary and the rows.

    `options` are `max_drift` and the keywords of `Scorer`.
    """
    max_drift = JobOptions(**keywords_for(JobOptions, options)).max_drift
    scorer = Scorer(model, **keywords_for(ScoringOptions, options))
    scorer.expect_little_text()
    meter = ProgressMeter()
    drift = scorer.drift(texts) if scorer.can_drift else None
    enforce_drift_limit(drift, scorer.precision, max_drift)
    documents = scorer.documents(texts, None if context is None else [context] * len(texts))
    scores = pa.concat_tables(scorer.stream(documents, meter.count))
    rows = scores.to_pylist()
    summary = Summary(
        **vars(Totals.from_table(scores)),
        complete=True,
        failed_files=[],
        first_error=next((row["error"] for row in rows if row["error"]), None),
        settings=scorer.settings | WITHOUT_CHAT | {"context": context},
        drift=drift,
        tokens_per_second=meter.progress.tokens_per_second,
    )
    return summary, rows
