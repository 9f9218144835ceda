"""A job's summary, for a person to read."""

from typing import TYPE_CHECKING, Any

from ..wording import HEADLINE_METRICS, OWN_GRAPH, counted, describe_drift, why_no_window_interval
from .terminal import printable

if TYPE_CHECKING:
    from ..drift import Drift
    from ..metrics import Totals
    from ..run.score import Summary

Rows = list[tuple[str, str]]  # Each row has a label and its text.

INT8_GRAPHS = {
    "fused": "fused graph, with fastppl's kernels",
    "stock": "stock graph, with onnxruntime's operators",
}

_TURNS = {
    "assistant": "each of the assistant's, with its end-of-turn token",
    "last": "the assistant's last, with its end-of-turn token",
    "all": "all, from the second token of the chat template's text on",
}


def overview(totals: "Totals", complete: bool, settings: dict[str, Any], signals: Rows | None = None) -> Rows:
    """Returns the rows that `score` and `report` both begin with: the metrics, the amount and the model."""
    graph = settings["int8_graph"]
    is_own_graph = settings["quantization"] == OWN_GRAPH
    return [
        *_figures(totals, is_joined=bool(settings.get("joined"))),
        *(signals or []),
        ("", ""),
        ("scored", _amount(totals, complete, settings)),
        ("model", "{model} in {precision} on {device}".format(**settings)),
        *([("graph", "your own, as it is; no drift guard applies")] if is_own_graph else []),
        *([("int8", INT8_GRAPHS.get(graph, graph))] if graph else []),
        *([("turns", _TURNS[settings["turns"]])] if settings.get("chat_template") else []),
        ("windows", _windowing(settings)),
    ]


def drift_rows(drift: "Drift | None") -> Rows:
    """Returns the row that tells a run's drift, or no row if it was scored in fp32."""
    return [("drift", describe_drift(drift.signed, drift.mean_absolute, drift.tokens))] if drift else []


def aligned(rows: Rows) -> str:
    """Sets the rows as lines, with their labels in a column."""
    return "\n".join(printable(f"{label:<15}{text}".rstrip()) for label, text in rows)


def describe(summary: "Summary", output: str | None, details: dict[str, Any]) -> str:
    """Returns the summary that `score` prints. `details` are the optional columns of a single --text."""
    signals = [(name, f"{value:.4f}") for name, value in details.items() if isinstance(value, float)]
    rows = overview(summary, summary.complete, summary.settings, signals)
    rows += drift_rows(summary.drift)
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


def _figures(totals: "Totals", is_joined: bool) -> Rows:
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
    has_interval = any(totals.interval.values())
    if totals.windows and has_interval:
        rows.append(("95% interval", f"over the text's {totals.windows:,} windows, not over documents"))
    elif totals.tokens and (is_joined or totals.windows > 1):
        rows.append(("95% interval", f"none: {why_no_window_interval(totals.windows)}"))
    elif totals.tokens and totals.documents > 1 and not has_interval:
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
    if settings.get("chat_template"):
        start = "" if token is None else f", each later one begun by token {token}"
        return f"up to {counted(window, 'token')} of one conversation, {overlap}{start}"
    context = ", after a context" if settings.get("context") else ""
    return f"up to {counted(window, 'token')} of one document{context}, {overlap}, {start}"
