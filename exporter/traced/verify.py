"""A traced graph may be right only for the shapes that it was traced with, so others are tried."""

from collections.abc import Callable
from pathlib import Path

import onnxruntime as ort

from ..bundle import graph_path
from ..decoder import Array
from ..errors import ModelError
from ..probe import SHORT, Probe, mean_error, probe_ids
from ..runtime import allowed_cpus, session_options

# In nats a token. A wrong detail in a trained model costs a hundred times this, and fp32's rounding a tenth.
TOLERANCE = 5e-4


def windows(encode: Callable[[str], Array], vocabulary: int, longest: int) -> list[list[int]]:
    """Three of unlike lengths for one batch; the least input, for experts that get none; the full window."""
    lengths = *(max(min(SHORT, longest) // share, 1) for share in (1, 3, 20)), longest
    found = [probe_ids(encode, vocabulary, length, 100 * number) for number, length in enumerate(lengths)]
    return [*found[:3], found[0][:1] * min(4, longest + 1), found[3]]


def check(folder: Path, expected: list[Probe], name: str, reference: str, optimize: bool) -> None:
    """`expected` holds each of `windows`, as the `reference` scored it alone."""
    try:
        options = session_options(allowed_cpus(), optimize)
        session = ort.InferenceSession(
            graph_path(folder, "fp32"), options, providers=["CPUExecutionProvider"]
        )
        cases = {
            "on a ragged batch": expected[:3],
            "on one token": expected[3:4],
            "at the full window": expected[4:],
        }
        errors = {
            case: mean_error(lambda batch: session.run(["log_probs"], batch)[0], probes)
            for case, probes in cases.items()
        }
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ModelError(f"The graph of {name} does not run, so it is not accepted: {error}") from None
    for case, mean in errors.items():
        if mean > TOLERANCE:
            raise ModelError(
                f"The graph of {name} differs from {reference} {case}, by {mean:.2g} nats a token, so it is "
                "not accepted. The model may not be causal, or may not trace rightly."
            )
