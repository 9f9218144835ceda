"""A run at a reduced precision first proves itself on the user's own text."""

from ..engine import Drift
from ..errors import DriftError, UsageError
from ..store import Manifest

MAX_DRIFT = 0.01
SAMPLE_CHARS = 8000  # Less text is too little to judge by.


def check_limit(max_drift: float) -> None:
    if not max_drift >= 0:
        raise UsageError(f"--max-drift is {max_drift}; give a fraction, such as 0.01 for 1%.")


def recorded_drift(manifest: Manifest) -> Drift | None:
    figures = manifest.worst_drift
    return Drift(**figures) if figures else None


def enforce(drift: Drift | None, precision: str, max_drift: float) -> None:
    if words := objection(drift, precision, max_drift):
        raise DriftError(words)


def objection(drift: Drift | None, precision: str, max_drift: float) -> str | None:
    if drift is None:
        return None
    if drift.failed:
        return (
            f"{precision} gives no score for {drift.failed} sampled documents that fp32 scores. "
            "Use --precision fp32."
        )
    if drift.mean_absolute is not None and drift.mean_absolute > max_drift:
        return (
            f"{precision} changes the cross-entropy of documents by {drift.mean_absolute:.2%} on average, "
            f"in {drift.tokens:,} tokens of this input. That is over --max-drift {max_drift:g} "
            f"({max_drift:.2%}). Use --precision fp32, or raise --max-drift if such an error is acceptable."
        )
    return None
