"""Times each precision and thread count on a sample of the input, each in a fresh process."""

import logging
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from ..corpus.io.errors import UnreadableError
from ..corpus.reader import check_inputs
from ..corpus.text_sample import sample_corpus
from ..drift import Drift
from ..engine.columns import as_documents
from ..engine.scorer import Scorer, possible_precisions
from ..errors import DeviceError, InputError
from ..options import JobOptions, ReadingOptions, ScoringOptions, keywords_for
from ..run.inputs import Location, find_corpus
from ..run.progress import Progress, ProgressMeter
from .ceiling import tokens_ceiling
from .workload import Workload

_SECONDS = 10  # The slowest precision is timed for roughly this long.
_GPU_BATCHES = 32

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class Timing:
    """The speed, memory and drift of one precision on one number of threads."""

    precision: str
    threads: int
    tokens: int
    tokens_per_second: float
    bytes_per_second: float
    peak_memory_bytes: int
    load_seconds: float
    warm_up_seconds: float
    ceiling_share: float | None  # Only a CPU has a ceiling.
    hours: float | None
    drift: Drift | None
    int8_graph: str | None = None


@dataclass(frozen=True)
class Bench:
    """The timings of one model, and the settings that they share."""

    settings: dict[str, Any]
    input_bytes: float | None  # This estimates the text in the inputs. It is None for piped or built-in text.
    results: list[Timing]

    @property
    def fastest(self) -> Timing | None:
        """The fastest timing whose drift a run would allow by default."""
        allowed = [
            timing
            for timing in self.results
            if not (timing.drift and timing.drift.objection(timing.precision, JobOptions().max_drift))
        ]
        return max(allowed, key=lambda timing: timing.tokens_per_second, default=None)


def time_settings(
    model: Location,
    inputs: Sequence[Location],
    precisions: Sequence[str],
    threads: Sequence[int],
    options: dict[str, Any],
) -> Bench:
    """Times every pair of these precisions and thread counts. `options` are those that the user has set."""
    texts, input_bytes = _sample_texts(inputs, options)
    by_precision = _unloaded_scorers(model, precisions, threads, keywords_for(ScoringOptions, options))
    first = by_precision[0][0]
    workload = Workload(texts, first.token_ids, first.windowing)
    positions = _SECONDS * tokens_ceiling(first, "fp32", threads=1, seconds=0.2)
    results = []
    for scorers in by_precision:
        widest = max(scorers, key=lambda scorer: scorer.threads)
        drift = None
        if widest.can_drift:
            log.info("Measuring the drift of %s.", widest.precision)
            drift = _in_fresh_process(Scorer.drift, widest, texts)
        results += [_timing(scorer, workload, positions, input_bytes, drift) for scorer in scorers]
    varied = "precision", "quantization", "int8_graph"
    shared = {name: value for name, value in first.settings.items() if name not in varied}
    return Bench(shared, input_bytes, results)


def _sample_texts(inputs: Sequence[Location], options: dict[str, Any]) -> tuple[Sequence[str], float | None]:
    """Returns a sample of the inputs, or else of Python's manual, and the bytes that it stands for."""
    reading = ReadingOptions.from_keywords(options)
    if not inputs:
        from pydoc_data.topics import topics

        return list(topics.values()), None
    files = find_corpus(inputs, options)
    headers = check_inputs(files, reading)
    if all(isinstance(header, UnreadableError) for header in headers):
        raise InputError(f"{files[0].location} could not be read: {headers[0]}.")
    sample = sample_corpus(files, reading)
    return sample.texts, sample.text_bytes


def _unloaded_scorers(
    model: Location, precisions: Sequence[str], threads: Sequence[int], keywords: dict[str, Any]
) -> list[list[Scorer]]:
    """Returns scorers by precision and threads, all on one device. So no export is left for the timing."""

    def unloaded(precision: str | None, thread_count: int | None) -> Scorer:
        scorer = Scorer(model, precision=precision, threads=thread_count, **keywords)
        scorer.unload()
        return scorer

    # A reduced precision runs on fewer devices than fp32, so it chooses the device for all.
    reduced = [precision for precision in precisions if precision != "fp32"]
    leading = unloaded(next(iter(reduced or precisions), None), None)
    keywords = keywords | {"device": str(leading.device)}
    scorers = []
    # A user's own graph runs as it is, and takes no precision.
    possible = [None] if leading.bundle.manifest.own_precision else possible_precisions(leading)
    for precision in precisions or possible:
        try:
            scorers.append([unloaded(precision, count) for count in threads or [leading.threads]])
        except DeviceError as error:
            if precisions or not scorers:
                raise
            log.warning("%s", error)
    return scorers


def _timing(
    scorer: Scorer, workload: Workload, positions: float, input_bytes: float | None, drift: Drift | None
) -> Timing:
    """Times one scorer. On a CPU, each of its threads scores about this many `positions`."""
    log.info("Timing %s on %d thread(s).", scorer.precision, scorer.threads)
    ceiling = None
    if scorer.device.is_gpu:
        batch_tokens = scorer.device.batch_tokens(scorer.bundle.manifest)
        sample, correction = workload.sample(_GPU_BATCHES * len(scorer.device.cards), batch_tokens)
    else:
        if not scorer.bundle.manifest.own_precision:
            ceiling = tokens_ceiling(scorer, scorer.precision, scorer.threads)
        sample, correction = workload.sample(scorer.threads, positions)
    load_seconds, warm_up, timed, peak_memory = _in_fresh_process(
        _load_and_score, pickle.dumps(scorer), sample
    )
    rate = correction * timed.tokens / timed.seconds
    byte_rate = rate * workload.bytes_per_token  # The few timed texts would estimate that badly.
    return Timing(
        precision=scorer.precision,
        threads=scorer.threads,
        tokens=timed.tokens,
        tokens_per_second=rate,
        bytes_per_second=byte_rate,
        peak_memory_bytes=peak_memory,
        load_seconds=load_seconds,
        warm_up_seconds=warm_up.seconds,
        ceiling_share=ceiling and rate / ceiling,
        hours=None if input_bytes is None else input_bytes / byte_rate / 3600,
        drift=drift,
        int8_graph=scorer.int8_graph,
    )


def _in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a process whose memory is that of one setting alone."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


def _load_and_score(pickled_scorer: bytes, sample: list[str]) -> tuple[float, Progress, Progress, int]:
    """Returns the seconds to load, the progress of the warm-up and of the timed run, and the peak memory."""
    process = psutil.Process()
    memory: list[int] = []

    def scored(texts: list[str]) -> Progress:
        meter = ProgressMeter([lambda _: memory.append(process.memory_info().rss)])
        for _ in scorer.stream(as_documents(texts), meter.count):
            pass
        return meter.progress

    started = time.perf_counter()
    scorer = pickle.loads(pickled_scorer)
    scorer.load()
    load_seconds = time.perf_counter() - started
    warm_up = scored(sample[: max(len(sample) // 8, scorer.threads)])
    timed = scored(sample)
    return load_seconds, warm_up, timed, max(memory)
