"""Which settings, and how many hours: times each precision and thread count on a sample of the input."""

import logging
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from ..corpus import Reading, Unreadable, check_inputs, find_inputs, survey
from ..engine import Drift, Scorer, as_documents
from ..errors import DeviceError, InputError
from ..exporter import PRECISIONS, Tokenizer, allowed_cpus, is_bundle, matmul_ceiling
from ..store import is_run_folder
from .job import Location
from .progress import Meter, Progress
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


@dataclass(frozen=True)
class Bench:
    settings: dict[str, Any]
    input_bytes: float | None  # of text, estimated; None for a pipe or the built-in text
    results: list[Timing]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def bench(
    model: Location,
    inputs: Sequence[Location],
    precisions: Sequence[str],
    threads: Sequence[int],
    reading: Reading,
    format: str | None = None,
    **scoring: Any,
) -> Bench:
    """`scoring` takes the keywords of `Scorer`. Without inputs, the text is Python's own documentation."""
    if inputs:
        files = find_inputs(inputs, format, is_run_folder)
        checked = check_inputs(files, reading)
        if all(isinstance(each, Unreadable) for each in checked):
            raise InputError(f"{files[0].location} could not be read: {checked[0]}.")
        found = survey(files, reading)
        texts, input_bytes = found.texts, found.text_bytes
    else:
        from pydoc_data.topics import topics

        texts, input_bytes = list(topics.values()), None
    threads = threads or [allowed_cpus()]

    def unloaded(precision: str | None, threads: int) -> Scorer:
        """Made here so that any export is over before the timing. The weights load in the child processes."""
        scorer = Scorer(model, precision=precision, threads=threads, **scoring)
        scorer.unload()
        return scorer

    # One device for all the rows: the first that has a precision other than fp32 decides.
    leading = unloaded(max(precisions, key="fp32".__ne__, default=None), threads[0])
    scoring["device"] = str(leading.device)
    scorers = []
    for each in precisions or _possible(leading, model):
        try:
            scorers.append([unloaded(each, n) for n in threads])
        except DeviceError as error:
            if precisions or not scorers:
                raise
            log.warning("%s", error)
    first = scorers[0][0]
    workload = Workload(texts, Tokenizer(first.bundle.tokenizer).encode, first.windowing)
    weights = first.bundle.manifest.matmul_weights
    positions_per_thread = _SECONDS * matmul_ceiling("fp32", 1, 0.2) / weights

    results = []
    for same_precision in scorers:
        drift = None
        if same_precision[0].precision != "fp32":
            log.info("Measuring the drift of %s.", same_precision[0].precision)
            drift = _apart(Scorer.drift, max(same_precision, key=lambda each: each.threads), texts)
        for scorer in same_precision:
            log.info("Timing %s on %d thread(s).", scorer.precision, scorer.threads)
            on_gpu = scorer.device.is_gpu
            ceiling = None if on_gpu else matmul_ceiling(scorer.precision, scorer.threads) / weights
            sample, correction = (
                workload.sample(
                    _GPU_BATCHES * len(scorer.device.cards), scorer.device.batch_tokens(first.bundle.manifest)
                )
                if on_gpu
                else workload.sample(scorer.threads, positions_per_thread)
            )
            load, warm_up, run, peak = _apart(_time, pickle.dumps(scorer), sample)
            rate, byte_rate = (correction * each / run.seconds for each in (run.tokens, run.bytes_scored))
            hours = None if input_bytes is None else input_bytes / byte_rate / 3600
            timing = (
                run.tokens,
                rate,
                byte_rate,
                peak,
                load,
                warm_up,
                ceiling and rate / ceiling,
                hours,
                drift,
            )
            results.append(Timing(scorer.precision, scorer.threads, *timing))
    settings = {
        key: value for key, value in first.settings.items() if key not in ("precision", "quantization")
    }
    return Bench(settings, input_bytes, results)


def _possible(scorer: Scorer, model: Location) -> list[str]:
    """The precisions that this model and start token allow."""
    manifest = scorer.bundle.manifest
    if manifest.route != "native" or (is_bundle(Path(model)) and scorer.precision == "fp32"):
        return ["fp32"]
    own_start = (
        scorer.windowing.start_token is not None and scorer.windowing.start_token == manifest.start_token
    )
    return list(PRECISIONS[scorer.device.kind]) if own_start or scorer.device.is_gpu else ["fp32"]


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
    warm_up, timed = Meter(watch), Meter(watch)
    for meter, texts in ((warm_up, sample[: max(len(sample) // 8, scorer.threads)]), (timed, sample)):
        for _ in scorer.stream(as_documents(texts), meter.count):
            pass
    return load, warm_up.progress.seconds, timed.progress, peak
