"""A job's summary, for a person to read."""

from typing import TYPE_CHECKING, Any

from ..wording import HEADLINE_METRICS, OWN_GRAPH, counted
from .terminal import printable

if TYPE_CHECKING:
    from ..metrics import Totals
    from ..run.score import Summary

Rows = list[tuple[str, str]]  # Each row has a label and its text.

INT8_GRAPHS = {
    "fused": "fused graph, with fastppl's kernels",
    "stock": "stock graph, with onnxruntime's operators",
}


def overview(totals: "Totals", complete: bool, settings: dict[str, Any], signals: Rows | None = None) -> Rows:
    """Returns the rows that `score` and `report` both begin with: the metrics, the amount and the model."""
    graph = settings["int8_graph"]
    is_own_graph = settings["quantization"] == OWN_GRAPH
    return [
        *_figures(totals),
        *(signals or []),
        ("", ""),
        ("scored", _amount(totals, complete, settings)),
        ("model", "{model} in {precision} on {device}".format(**settings)),
        *([("graph", "your own, as it is; no drift guard applies")] if is_own_graph else []),
        *([("int8", INT8_GRAPHS.get(graph, graph))] if graph else []),
        ("windows", _windowing(settings)),
    ]


def aligned(rows: Rows) -> str:
    """Sets the rows as lines, with their labels in a column."""
    return "\n".join(printable(f"{label:<15}{text}".rstrip()) for label, text in rows)


def describe(summary: "Summary", output: str | None, details: dict[str, Any]) -> str:
    """Returns the summary that `score` prints. `details` are the optional columns of a single --text."""
    signals = [(name, f"{value:.4f}") for name, value in details.items() if isinstance(value, float)]
    rows = overview(summary, summary.complete, summary.settings, signals)
    drift = summary.drift
    if drift and drift.signed is not None:
        against = f"against fp32, on {counted(drift.tokens, 'token')}"
        change = f"{drift.signed:+.2%} overall, {drift.mean_absolute:.2%} by document"
        rows.append(("drift", f"{change}, {against}"))
    elif drift:
        rows.append(("drift", "unknown: the sample held no text"))
    if summary.tokens_per_second:
        rows.append(("speed", f"{summary.tokens_per_second:,.0f} tokens/s"))
    if summary.first_error:
        rows.append(("first error", summary.first_error))
    rows += [("failed file", str(failure)) for failure in summary.failed_files]
    if summary.failed_files:
        from ..store.ledger import REPAIR_ADVICE

        rows.append(("", f"{REPAIR_ADVICE}."))
    if output:
        rows.append(("written to", output))
    return aligned(rows)


def _figures(totals: "Totals") -> Rows:
    rows = []
    for name, style in HEADLINE_METRICS.items():
        value = getattr(totals, name)
        interval = totals.interval[name]
        text = style.number(value)
        if value is not None:
            text += f" {style.unit}"
        if interval:
            text = f"{text:<24}(95%: {style.span(interval)})"
        rows.append((style.label, text))
    if totals.without_bytes:
        left_out = counted(totals.without_bytes, "document")
        rows.append(("", f"Bits per byte leaves out {left_out} with unknown or unscored tokens."))
    if totals.tokens and totals.documents > 1 and not any(totals.interval.values()):
        rows.append(("95% interval", "none: the documents are too few, or a few hold most of the text"))
    return rows


def _amount(totals: "Totals", complete: bool, settings: dict[str, Any]) -> str:
    unscored = {"empty": totals.empty, "failed": totals.failed}
    notes = [f"{count:,} {label}" for label, count in unscored.items() if count]
    if settings.get("sample"):
        notes.append(f"a sample of {100 * settings['sample']:g}%")
    if not complete:
        from ..store.manifest import stopped_at_limit

        at_limit = stopped_at_limit(settings, totals.documents)
        notes.append("stopped at --limit" if at_limit else "the run is not complete")
    text = counted(totals.documents, "document") + (f" ({', '.join(notes)})" if notes else "")
    text += f", {counted(totals.tokens, 'token')}"
    return text if totals.bytes is None else f"{text}, {counted(totals.bytes, 'byte')}"


def _windowing(settings: dict[str, Any]) -> str:
    window = settings["window"]
    stride = settings["stride"]
    if settings["protocol"] != "document":
        return f"of {counted(window, 'token')}, stride {stride:,}, by the protocol {settings['protocol']}"
    overlap = "no overlap" if stride == window else f"stride {stride:,}"
    token = settings["start_token"]
    start = "a document's first token unscored" if token is None else f"each begun by token {token}"
    context = ", after a context" if settings.get("context") else ""
    return f"up to {counted(window, 'token')} of one document{context}, {overlap}, {start}"
