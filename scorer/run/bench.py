"""Which settings, and how many hours: times each precision and thread count on a sample of the input."""

import logging
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from loky import ProcessPoolExecutor

from ..corpus import Corpus, Reading, find_inputs, survey
from ..engine import Drift, Scorer, as_documents
from ..errors import InputError
from ..exporter import Ids, Tokenizer, allowed_cpus, is_bundle, matmul_ceiling
from ..store import is_run_folder
from .job import Location
from .progress import Meter, Progress

_SECONDS = 10  # Of the slowest precision, roughly.
_WINDOWS_PER_THREAD = 4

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
    ceiling_share: float
    hours: float | None
    drift: Drift | None


@dataclass(frozen=True)
class Bench:
    settings: dict[str, Any]
    input_bytes: float | None  # of text, estimated; None for the built-in text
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
        found = survey(Corpus(find_inputs(inputs, format, is_run_folder), reading, None).inputs, reading)
        texts, input_bytes = found.texts, found.text_bytes
    else:
        from pydoc_data.topics import topics

        texts, input_bytes = list(topics.values()), None
    # Made here so that any export is over before the timing; the weights load only in the child processes.
    threads = threads or [allowed_cpus()]
    precisions = precisions or _possible(Scorer(model, **scoring), model)
    scorers = [[Scorer(model, precision=each, threads=n, **scoring) for n in threads] for each in precisions]
    first = scorers[0][0]
    pieces = _pieces(texts, Tokenizer(first.bundle.tokenizer).encode, first.windowing.window)
    if not pieces:
        raise InputError("The inputs hold no text to time.")
    weights = first.bundle.manifest.matmul_weights
    tokens_per_thread = _SECONDS * matmul_ceiling("fp32", 1, 0.2) / weights

    results = []
    for same_precision in scorers:
        drift = None
        if same_precision[0].precision != "fp32":
            log.info("Measuring the drift of %s.", same_precision[0].precision)
            drift = _apart(Scorer.drift, max(same_precision, key=lambda each: each.threads), texts)
        for scorer in same_precision:
            log.info("Timing %s on %d thread(s).", scorer.precision, scorer.threads)
            ceiling = matmul_ceiling(scorer.precision, scorer.threads) / weights
            sample = _stratified(pieces, scorer.threads, tokens_per_thread)
            load, warm_up, run, peak = _apart(_time, pickle.dumps(scorer), sample)
            rate, byte_rate = run.tokens / run.seconds, run.bytes_scored / run.seconds
            hours = None if input_bytes is None else input_bytes / byte_rate / 3600
            timing = (run.tokens, rate, byte_rate, peak, load, warm_up, rate / ceiling, hours, drift)
            results.append(Timing(scorer.precision, scorer.threads, *timing))
    settings = {
        key: value for key, value in first.settings.items() if key not in ("precision", "quantization")
    }
    return Bench(settings, input_bytes, results)


def _possible(scorer: Scorer, model: Location) -> list[str]:
    """The precisions that this model and start token allow."""
    fp32_only = is_bundle(Path(model)) and scorer.precision == "fp32"
    own_start = (
        scorer.windowing.start_token is not None
        and scorer.windowing.start_token == scorer.bundle.manifest.start_token
    )
    return ["fp32", "int8"] if own_start and not fp32_only else ["fp32"]


def _pieces(texts: Sequence[str], encode: Callable[[str], Ids], window: int) -> list[tuple[int, str]]:
    """The texts cut to about a window each, with their tokens, shortest first."""
    pieces = []
    for text in texts:
        if (tokens := len(encode(text))) > 1:
            step = max(len(text) * window // tokens, 2)
            cut = (text[start : start + step] for start in range(0, len(text), step))
            pieces += [(max(tokens * len(piece) // len(text), 1), piece) for piece in cut]
    return sorted(pieces)


def _stratified(pieces: Sequence[tuple[int, str]], threads: int, tokens_per_thread: float) -> list[str]:
    """Pieces at even quantiles of length, since a token costs more in a long window than in a short one."""
    per_thread = max(
        round(tokens_per_thread / np.mean([tokens for tokens, _ in pieces])), _WINDOWS_PER_THREAD
    )
    count = threads * min(per_thread, 2000)
    # Shuffled, so that each of the engine's pools gets the usual mix of lengths.
    return [
        pieces[int((i + 0.5) * len(pieces) / count)][1] for i in np.random.default_rng(0).permutation(count)
    ]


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
