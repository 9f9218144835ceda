"""A job's summary, for a person to read."""

from typing import TYPE_CHECKING, Any

from .terminal import printable

if TYPE_CHECKING:
    from ..run import Summary

_FIGURES = (
    ("cross-entropy", "cross_entropy", ".4f", " nats per token"),
    ("perplexity", "perplexity", ",.2f", ""),
    ("bits per byte", "bits_per_byte", ".4f", ""),
)


def describe(summary: "Summary", output: str | None) -> str:
    rows = []
    for label, name, style, unit in _FIGURES:
        value, interval = getattr(summary, name), summary.interval[name]
        figure = "n/a" if value is None else f"{value:{style}}{unit}"
        rows.append(
            (
                label,
                f"{figure:<24}(95%: {interval[0]:{style}} to {interval[1]:{style}})" if interval else figure,
            )
        )
    rows += [("", ""), ("scored", _amount(summary))]
    rows.append(("model", "{model} in {precision} on {device}".format(**summary.settings)))
    rows.append(("windows", _windowing(summary.settings)))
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
    return "\n".join(printable(f"{label:<15}{words}".rstrip()) for label, words in rows)


def _amount(summary: "Summary") -> str:
    notes = [
        f"{count:,} {label}"
        for label, count in (("empty", summary.empty), ("failed", summary.failed))
        if count
    ]
    if not summary.complete and summary.documents == summary.settings.get("limit"):
        notes.append("stopped at --limit")
    elif not summary.complete:
        notes.append("the run is not complete")
    words = _counted(summary.documents, "document") + (f" ({', '.join(notes)})" if notes else "")
    sizes = [
        _counted(summary.tokens, "token"),
        *([] if summary.bytes is None else [_counted(summary.bytes, "byte")]),
    ]
    return ", ".join([words, *sizes])


def _windowing(settings: dict[str, Any]) -> str:
    window, stride, token = settings["window"], settings["stride"], settings["start_token"]
    overlap = "no overlap" if stride == window else f"stride {stride:,}"
    start = "a document's first token unscored" if token is None else f"each begun by token {token}"
    return f"up to {_counted(window, 'token')} of one document, {overlap}, {start}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
