"""How figures and counts are written for a person, in the terminal and in the HTML pages."""

from collections.abc import Sequence
from typing import NamedTuple

# A run's setting `quantization` says this of an ONNX graph that its user has quantized.
OWN_GRAPH = "the user's own graph"


class MetricFormat(NamedTuple):
    """The label, the decimals and the unit with which a metric is shown."""

    label: str
    decimals: int
    unit: str = ""

    def number(self, value: float | None, sign: str = "") -> str:
        """Formats a value. `sign` is "+" for a difference."""
        if value is None:
            return "n/a"
        return f"{value:{sign}.3g}" if abs(value) >= 1e12 else f"{value:{sign},.{self.decimals}f}"

    def span(self, interval: Sequence[float] | None, sign: str = "") -> str:
        """Formats an interval as "low to high"."""
        return " to ".join(self.number(end, sign) for end in interval) if interval else "n/a"


# These are the metrics that each row holds, and that summaries, tables and pages show.
HEADLINE_METRICS = {
    "cross_entropy": MetricFormat("cross-entropy", 4, "nats per token"),
    "perplexity": MetricFormat("perplexity", 2),
    "bits_per_byte": MetricFormat("bits per byte", 4),
}


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 token" or "2,048 tokens"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
