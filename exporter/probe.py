"""Windows of fixed text with known log-probabilities, against which a graph or a device is checked."""

from collections.abc import Callable
from importlib.resources import files
from typing import TypedDict

import numpy as np

from .decoder import Array

SHORT = 80


class Probe(TypedDict):
    ids: list[int]
    log_probs: list[float]  # of each but the first


def built_in_passages() -> list[str]:
    return (files(__package__) / "calibration.txt").read_text("utf-8").split("\n---8<---\n")


def probe_ids(encode: Callable[[str], Array], vocabulary: int, length: int, skipped: int = 0) -> list[int]:
    """A window of `length` tokens, and the target after it."""
    ids = np.pad(encode("\n\n".join(built_in_passages())).astype(np.int64), (0, 1))
    return list((np.resize(ids, skipped + length + 1)[skipped:] % vocabulary).tolist())


def as_batch(probes: list[Probe]) -> dict[str, Array]:
    """The graph's inputs, padded as the engine pads."""
    length = max(len(each["log_probs"]) for each in probes)
    rows = [(each["ids"][:-1] + each["ids"][:1] * length)[:length] for each in probes]
    scored = np.arange(length) < np.array([[len(each["log_probs"])] for each in probes])
    targets = [token for each in probes for token in each["ids"][1:]]
    return {
        "input_ids": np.array(rows, np.int64),
        "positions": np.flatnonzero(scored),
        "targets": np.array(targets, np.int64),
    }


def mean_error(run: Callable[[dict[str, Array]], Array], probes: list[Probe]) -> float:
    """Of a token's log-probability, in nats, when the probes are one batch. Infinite where one is NaN."""
    expected = np.concatenate([each["log_probs"] for each in probes])
    with np.errstate(invalid="ignore"):
        return float(
            np.nan_to_num(np.abs(run(as_batch(probes)) - expected).mean(), nan=np.inf, posinf=np.inf)
        )
