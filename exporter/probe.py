"""Checks a graph or a device against probes: windows of fixed text with known log-probabilities."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TypedDict

import numpy as np

from .decoder import Array
from .errors import ModelError
from .runtime import allowed_cpus, cpu_session
from .tokenizer.codec import Tokenizer

_SHORT_WINDOW = 80
# This is in nats a token. A wrong detail in a trained model costs 100 times as much, and rounding a tenth.
_TOLERANCE = 5e-4

RunGraph = Callable[[dict[str, Array]], Array]  # It takes a graph's inputs, and returns its `log_probs`.


class Probe(TypedDict):
    """Token ids, and the log-probabilities of the last of them: of all but the first, or of fewer."""

    ids: list[int]
    log_probs: list[float]


def built_in_passages() -> list[str]:
    """Returns the texts that probes and the int8 calibration are made of."""
    return (files(__package__) / "calibration.txt").read_text("utf-8").split("\n---8<---\n")


def short_window(tokenizer: Tokenizer, start_token: int, vocabulary: int, context: int) -> list[int]:
    """Returns a short window that begins with the start token, and the target after it."""
    return [start_token, *_text_window(tokenizer, vocabulary, min(_SHORT_WINDOW, context) - 1)]


def as_batch(windows: list[list[int]]) -> dict[str, Array]:
    """Returns the inputs that score all but the first token of each window, padded as the engine pads."""
    lengths = np.array([len(ids) - 1 for ids in windows])
    longest = lengths.max()
    return {
        "input_ids": np.array([(ids[:-1] + ids[:1] * longest)[:longest] for ids in windows], np.int64),
        "positions": np.flatnonzero(np.arange(longest) < lengths[:, None]),
        "targets": np.array([token for ids in windows for token in ids[1:]], np.int64),
    }


def log_probs_on_cpu(graph: Path, threads: int = 1, optimize: bool = False) -> RunGraph:
    """Loads a bundle's graph, and returns a function that runs it."""
    session = cpu_session(graph, threads, optimize)
    return lambda inputs: session.run(["log_probs"], inputs)[0]


def mean_error(run: RunGraph, probes: list[Probe]) -> float:
    """Returns a token's mean absolute error in nats when the probes are one batch, or infinity for a NaN."""
    expected = np.concatenate([probe["log_probs"] for probe in probes])
    inputs = as_batch([probe["ids"] for probe in probes])
    is_known = np.concatenate(list(map(_has_log_prob, probes)))
    inputs |= {name: inputs[name][is_known] for name in ("positions", "targets")}
    with np.errstate(invalid="ignore"):
        error = np.abs(run(inputs) - expected).mean()
    return np.inf if np.isnan(error) else float(error)


def check_windows(tokenizer: Tokenizer, vocabulary: int, longest: int) -> list[list[int]]:
    """Returns five windows, since a traced graph may be right only for the shapes it was traced with."""
    short = [max(min(_SHORT_WINDOW, longest) // divisor, 1) for divisor in (1, 3, 20)]
    *ragged, full = (
        _text_window(tokenizer, vocabulary, length, skipped=100 * index)
        for index, length in enumerate([*short, longest])
    )
    one_token = ragged[0][:1] * min(4, longest + 1)  # This leaves some experts without any input.
    return [*ragged, one_token, full]


def as_cases(probes: list[Probe]) -> dict[str, list[Probe]]:
    """Groups the probes of the `check_windows` into batches, each under the words that describe it."""
    cases = {"on a ragged batch": probes[:3], "on one token": probes[3:4], "at the full window": probes[4:]}
    return {case: batch for case, batch in cases.items() if batch}


def check_graph(
    graph: Path, cases: dict[str, list[Probe]], name: str, reference: str, optimize: bool
) -> None:
    """Raises ModelError unless the graph scores each case, as one batch, as the `reference` scored it."""
    try:
        run = log_probs_on_cpu(graph, allowed_cpus(), optimize)
        errors = {case: mean_error(run, probes) for case, probes in cases.items()}
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ModelError(f"The graph of {name} does not run, so it is not accepted: {error}") from None
    for case, mean in errors.items():
        if mean > _TOLERANCE:
            raise ModelError(
                f"The graph of {name} differs from {reference} {case}, by {mean:.2g} nats a token, so it is "
                "not accepted. The model may not be causal, or may not trace rightly."
            )


def log_softmax(logits: Array) -> Array:
    """Turns float64 `logits` into log-probabilities along their last axis, in place, and returns them."""
    logits -= logits.max(axis=-1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    return logits


def _has_log_prob(probe: Probe) -> Array:
    """Tells for each token after the first whether the probe has its log-probability."""
    targets = len(probe["ids"]) - 1
    return np.arange(targets) >= targets - len(probe["log_probs"])


def _text_window(tokenizer: Tokenizer, vocabulary: int, length: int, skipped: int = 0) -> list[int]:
    """Returns a window of `length` tokens of the built-in text, and the target after it."""
    ids = np.pad(tokenizer.encode("\n\n".join(built_in_passages())).astype(np.int64), (0, 1))
    return list((np.resize(ids, skipped + length + 1)[skipped:] % vocabulary).tolist())
