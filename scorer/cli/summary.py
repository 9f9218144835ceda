"""A job's summary, for a person to read."""

from typing import TYPE_CHECKING, Any

from .terminal import printable

if TYPE_CHECKING:
    from ..metrics import Totals
    from ..run import Summary

Rows = list[tuple[str, str]]  # labels and their words

INT8_GRAPHS = {
    "fused": "fused graph, with fastppl's kernels",
    "stock": "stock graph, with onnxruntime's operators",
}


def overview(totals: "Totals", complete: bool, settings: dict[str, Any], signals: Rows | None = None) -> Rows:
    graph = settings["int8_graph"]
    return [
        *_figures(totals),
        *(signals or []),
        ("", ""),
        ("scored", _amount(totals, complete, settings)),
        ("model", "{model} in {precision} on {device}".format(**settings)),
        *([("int8", INT8_GRAPHS.get(graph, graph))] if graph else []),
        ("windows", _windowing(settings)),
    ]


def aligned(rows: Rows) -> str:
    return "\n".join(printable(f"{label:<15}{words}".rstrip()) for label, words in rows)


def describe(summary: "Summary", output: str | None, details: dict[str, Any]) -> str:
    signals = [(name, f"{value:.4f}") for name, value in details.items() if isinstance(value, float)]
    rows = overview(summary, summary.complete, summary.settings, signals)
    if (drift := summary.drift) and drift.signed is not None:
        against = f"against fp32, on {_counted(drift.tokens, 'token')}"
        change = f"{drift.signed:+.2%} overall, {drift.mean_absolute:.2%} by document"
        rows.append(("drift", f"{change}, {against}"))
    elif drift:
        rows.append(("drift", "unknown: the sample held no text"))
    if summary.tokens_per_second:
        rows.append(("speed", f"{summary.tokens_per_second:,.0f} tokens/s"))
    if summary.first_error:
        rows.append(("first error", summary.first_error))
    rows += [("failed file", str(each)) for each in summary.failed_files]
    if summary.failed_files:
        from ..store import REPAIR_ADVICE

        rows.append(("", f"{REPAIR_ADVICE}."))
    if output:
        rows.append(("written to", output))
    return aligned(rows)


def _figures(totals: "Totals") -> Rows:
    from ..metrics import HEADLINE_METRICS

    rows = []
    for name, wording in HEADLINE_METRICS.items():
        words = wording.number(value := getattr(totals, name))
        if value is not None:
            words += f" {wording.unit}"
        if interval := totals.interval[name]:
            words = f"{words:<24}(95%: {wording.span(interval)})"
        rows.append((wording.label, words))
    if totals.without_bytes:
        left_out = _counted(totals.without_bytes, "document")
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
        from ..store import stopped_at_limit

        at_limit = stopped_at_limit(settings, totals.documents)
        notes.append("stopped at --limit" if at_limit else "the run is not complete")
    words = _counted(totals.documents, "document") + (f" ({', '.join(notes)})" if notes else "")
    words += f", {_counted(totals.tokens, 'token')}"
    return words if totals.bytes is None else f"{words}, {_counted(totals.bytes, 'byte')}"


def _windowing(settings: dict[str, Any]) -> str:
    window, stride = settings["window"], settings["stride"]
    if settings["protocol"] != "document":
        return f"of {_counted(window, 'token')}, stride {stride:,}, by the protocol {settings['protocol']}"
    overlap = "no overlap" if stride == window else f"stride {stride:,}"
    token = settings["start_token"]
    start = "a document's first token unscored" if token is None else f"each begun by token {token}"
    context = ", after a context" if settings.get("context") else ""
    return f"up to {_counted(window, 'token')} of one document{context}, {overlap}, {start}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
