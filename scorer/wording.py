"""How figures and counts are written for a person, in the terminal and in the HTML pages."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# A run's setting `quantization` says this of an ONNX graph that its user has quantized.
OWN_GRAPH = "the user's own graph"
TOO_FEW_WINDOWS = "an interval over windows takes 16,384 scored tokens or more, in several windows"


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
# `report` can rank documents by any of these. The further ones are not pooled, and need --ifd or --signals.
METRIC_FORMATS = HEADLINE_METRICS | {
    "ifd": MetricFormat("IFD", 4),
    "min_k": MetricFormat("min_k", 4),
    "min_k_pp": MetricFormat("min_k_pp", 4),
    "entropy": MetricFormat("entropy", 4, "nats per token"),
    "zlib_ratio": MetricFormat("zlib_ratio", 4),
}
OPTION_OF_METRIC = dict.fromkeys(METRIC_FORMATS.keys() - HEADLINE_METRICS, "--signals") | {"ifd": "--ifd"}


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 token" or "2,048 tokens"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_drift(signed: float | None, mean_absolute: float | None, tokens: int) -> str:
    """Words the fields of a `Drift` that have these names."""
    if signed is None:
        return "unknown: the sample held no text"
    change = f"{signed:+.2%} overall, {mean_absolute:.2%} by document"
    return f"{change}, against fp32, on {counted(tokens, 'token')}"


def why_no_window_interval(windows: int) -> str:
    """Says why a whole text, of which a run holds this many windows, has no interval."""
    if windows:
        return TOO_FEW_WINDOWS
    return "this run holds no scores of single windows; score the text again, into a new folder"


def notebook_html(tables: Iterable[Sequence[Sequence[str]]], notes: Iterable[str]) -> str:
    """Returns tables of text, each with its header first, and a paragraph for each note."""
    parts = []
    for header, *rows in tables:
        body = "".join(_html_row(cells, "td") for cells in rows)
        parts.append(f"<table><thead>{_html_row(header, 'th')}</thead><tbody>{body}</tbody></table>")
    parts += [f"<p>{html.escape(note)}</p>" for note in notes]
    # The classes keep a notebook from taking the dollar signs in a user's text for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(cells: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
