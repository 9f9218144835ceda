"""Which settings, and how many hours: times each precision and thread count on a sample of the input."""

import logging
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from ..corpus import (
    ReadingOptions,
    UnreadableError,
    as_patterns,
    check_inputs,
    find_inputs,
    refuse_duplicate_files,
    refuse_inapplicable_options,
    sample_corpus,
)
from ..engine import Drift, Scorer, as_documents, possible_precisions
from ..errors import DeviceError, InputError
from ..run.drift_guard import MAX_DRIFT, objection
from ..run.inputs import own_output
from ..run.progress import Meter, Progress
from ..run.score import Location
from .ceiling import ceiling
from .workload import Workload

_SECONDS = 10  # Of the slowest precision, roughly.
_GPU_BATCHES = 32

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class Timing:
    precision: str
    threads: int
    tokens: int
    tokens_per_second: float
    bytes_per_second: float
    peak_memory_bytes: int
    load_seconds: float
    warm_up_seconds: float
    ceiling_share: float | None  # on a CPU
    hours: float | None
    drift: Drift | None
    int8_graph: str | None = None


@dataclass(frozen=True)
class Bench:
    settings: dict[str, Any]
    input_bytes: float | None  # of text, estimated; None for a pipe or the built-in text
    results: list[Timing]

    @property
    def fastest(self) -> Timing | None:
        """Of the settings that the drift guard would pass by default."""
        passing = [each for each in self.results if objection(each.drift, each.precision, MAX_DRIFT) is None]
        return max(passing, key=lambda each: each.tokens_per_second, default=None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def bench(
    model: Location,
    inputs: Sequence[Location],
    precisions: Sequence[str],
    threads: Sequence[int],
    reading: ReadingOptions,
    format: str | None = None,
    given: dict[str, Any] | None = None,  # the fields of `reading` that the user has set
    **scoring: Any,
) -> Bench:
    """`scoring` takes the keywords of `Scorer`. Without inputs, the text is Python's own documentation."""
    texts, input_bytes = _texts(inputs, reading, format, given or {})
    scorers = _scorers(model, precisions, threads, scoring)
    first = scorers[0][0]
    workload = Workload(texts, first.tokenizer.encode, first.windowing)
    positions = _SECONDS * ceiling(first, "fp32", threads=1, seconds=0.2)
    results = []
    for same_precision in scorers:
        widest, drift = max(same_precision, key=lambda each: each.threads), None
        if widest.precision != "fp32":
            log.info("Measuring the drift of %s.", widest.precision)
            drift = _apart(Scorer.drift, widest, texts)
        results += [_timing(each, workload, positions, input_bytes, drift) for each in same_precision]
    by_row = "precision", "quantization", "int8_graph"
    shared = {key: value for key, value in first.settings.items() if key not in by_row}
    return Bench(shared, input_bytes, results)


def _texts(
    inputs: Sequence[Location], reading: ReadingOptions, format: str | None, given: dict[str, Any]
) -> tuple[Sequence[str], float | None]:
    """A sample, and the bytes of text that it stands for."""
    if not inputs:
        from pydoc_data.topics import topics

        return list(topics.values()), None
    patterns = as_patterns(inputs)
    files = find_inputs(patterns, format, own_output(None, patterns))
    refuse_inapplicable_options(files, given)
    refuse_duplicate_files(files)
    checked = check_inputs(files, reading)
    if all(isinstance(each, UnreadableError) for each in checked):
        raise InputError(f"{files[0].location} could not be read: {checked[0]}.")
    found = sample_corpus(files, reading)
    return found.texts, found.text_bytes


def _scorers(
    model: Location, precisions: Sequence[str], threads: Sequence[int], scoring: dict[str, Any]
) -> list[list[Scorer]]:
    """By precision and threads, all on one device. So every export is over before the timing."""

    def unloaded(precision: str | None, threads: int | None) -> Scorer:
        scorer = Scorer(model, precision=precision, threads=threads, **scoring)
        scorer.unload()
        return scorer

    leading = unloaded(max(precisions, key="fp32".__ne__, default=None), None)
    scoring = scoring | {"device": str(leading.device)}
    scorers = []
    for each in precisions or possible_precisions(leading):
        try:
            scorers.append([unloaded(each, count) for count in threads or [leading.threads]])
        except DeviceError as error:
            if precisions or not scorers:
                raise
            log.warning("%s", error)
    return scorers


def _timing(
    scorer: Scorer, workload: Workload, positions: float, input_bytes: float | None, drift: Drift | None
) -> Timing:
    """`positions` is what each of a CPU's threads is to score."""
    log.info("Timing %s on %d thread(s).", scorer.precision, scorer.threads)
    if (device := scorer.device).is_gpu:
        batch, most = device.batch_tokens(scorer.bundle.manifest), None
        sample, correction = workload.sample(_GPU_BATCHES * len(device.cards), batch)
    else:
        most = ceiling(scorer, scorer.precision, scorer.threads)
        sample, correction = workload.sample(scorer.threads, positions)
    load, warm_up, run, peak = _apart(_time, pickle.dumps(scorer), sample)
    rate = correction * run.tokens / run.seconds
    byte_rate = rate * workload.bytes_per_token  # The few timed texts would give that badly.
    return Timing(
        precision=scorer.precision,
        threads=scorer.threads,
        tokens=run.tokens,
        tokens_per_second=rate,
        bytes_per_second=byte_rate,
        peak_memory_bytes=peak,
        load_seconds=load,
        warm_up_seconds=warm_up,
        ceiling_share=most and rate / most,
        hours=None if input_bytes is None else input_bytes / byte_rate / 3600,
        drift=drift,
        int8_graph=scorer.int8_graph,
    )


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs in a fresh process, whose memory is that of this setting alone."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


def _time(pickled: bytes, sample: list[str]) -> tuple[float, float, Progress, int]:
    """Seconds to load and to warm up, the timed run, and the peak of memory."""
    started, process, peak = time.perf_counter(), psutil.Process(), 0

    def watch(_: Progress) -> None:
        nonlocal peak
        peak = max(peak, process.memory_info().rss)

    scorer = pickle.loads(pickled)
    scorer.load()
    load = time.perf_counter() - started
    warm_up, timed = Meter([watch]), Meter([watch])
    for meter, texts in ((warm_up, sample[: max(len(sample) // 8, scorer.threads)]), (timed, sample)):
        for _ in scorer.stream(as_documents(texts), meter.count):
            pass
    return load, warm_up.progress.seconds, timed.progress, peak
