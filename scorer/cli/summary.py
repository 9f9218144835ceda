"""A job's summary, for a person to read."""

from typing import TYPE_CHECKING, Any

from .terminal import printable

if TYPE_CHECKING:
    from ..metrics import Totals
    from ..run import Summary

_FIGURES = (
    ("cross-entropy", "cross_entropy", ".4f", " nats per token"),
    ("perplexity", "perplexity", ",.2f", ""),
    ("bits per byte", "bits_per_byte", ".4f", ""),
)
_SIGNALS = "min_k", "min_k_pp", "entropy", "zlib_ratio"


def overview(totals: "Totals", complete: bool, settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Labels and their words, for `aligned`."""
    rows = []
    for label, name, style, unit in _FIGURES:
        value, interval = getattr(totals, name), totals.interval[name]
        figure = "n/a" if value is None else f"{value:{style}}{unit}"
        rows.append(
            (
                label,
                f"{figure:<24}(95%: {interval[0]:{style}} to {interval[1]:{style}})" if interval else figure,
            )
        )
    rows += [("", ""), ("scored", _amount(totals, complete, settings))]
    rows.append(("model", "{model} in {precision} on {device}".format(**settings)))
    return [*rows, ("windows", _windowing(settings))]


def aligned(rows: list[tuple[str, str]]) -> str:
    return "\n".join(printable(f"{label:<15}{words}".rstrip()) for label, words in rows)


def describe(summary: "Summary", output: str | None, details: dict[str, Any]) -> str:
    rows = overview(summary, summary.complete, summary.settings)
    rows[3:3] = [(name, f"{details[name]:.4f}") for name in _SIGNALS if details.get(name) is not None]
    if (drift := summary.drift) and drift.signed is not None:
        against = f"against fp32, on {_counted(drift.tokens, 'token')}"
        rows.append(
            ("drift", f"{drift.signed:+.2%} overall, {drift.mean_absolute:.2%} by document, {against}")
        )
    elif drift:
        rows.append(("drift", "unknown: the sample held no text"))
    if summary.tokens_per_second:
        rows.append(("speed", f"{summary.tokens_per_second:,.0f} tokens/s"))
    if summary.first_error:
        rows.append(("first error", summary.first_error))
    rows += [("failed file", str(each)) for each in summary.failed_files]
    if output:
        rows.append(("written to", output))
    return aligned(rows)


def _amount(totals: "Totals", complete: bool, settings: dict[str, Any]) -> str:
    notes = [
        f"{count:,} {label}" for label, count in (("empty", totals.empty), ("failed", totals.failed)) if count
    ]
    if settings.get("sample"):
        notes.append(f"a sample of {100 * settings['sample']:g}%")
    if not complete:
        notes.append(
            "stopped at --limit" if totals.documents == settings.get("limit") else "the run is not complete"
        )
    words = _counted(totals.documents, "document") + (f" ({', '.join(notes)})" if notes else "")
    sizes = [
        _counted(totals.tokens, "token"),
        *([] if totals.bytes is None else [_counted(totals.bytes, "byte")]),
    ]
    return ", ".join([words, *sizes])


def _windowing(settings: dict[str, Any]) -> str:
    window, stride, token = settings["window"], settings["stride"], settings["start_token"]
    overlap = "no overlap" if stride == window else f"stride {stride:,}"
    if settings["protocol"] != "document":
        return f"of {_counted(window, 'token')}, stride {stride:,}, by the protocol {settings['protocol']}"
    start = "a document's first token unscored" if token is None else f"each begun by token {token}"
    context = ", after a context" if settings.get("context") else ""
    return f"up to {_counted(window, 'token')} of one document{context}, {overlap}, {start}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
