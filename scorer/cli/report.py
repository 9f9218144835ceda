"""`fastppl report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .summary import aligned, overview
from .tables import largest, number, span, table
from .terminal import print_json

if TYPE_CHECKING:
    from ..analysis import Report

_STYLES = {"cross_entropy": ",.4f", "perplexity": ",.2f", "bits_per_byte": ",.4f"}
_HEADS = "cross-entropy", "perplexity", "bits per byte"
_EXTREMES = 5


@click.command()
@click.argument("run")
@options.by
@options.html
@options.moved_inputs
@options.as_json
def report(run: str, by: str | None, html: Path | None, inputs: str | None, as_json: bool) -> None:
    """Show a run's figures, their quantiles, and its extreme documents.

    RUN is a run folder, which may still be growing.
    """
    from .. import analysis
    from ..analysis import pages

    if html:
        pages.check_target(html)
    result = analysis.report(analysis.Run(run, inputs), by)
    if html:
        pages.report_page(result, html)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo("\n\n".join(_sections(result)))


def _sections(result: "Report") -> list[str]:
    from ..analysis.report import QUANTILES

    run, rows = result.run, overview(result.totals, result.run.complete, result.run.settings)
    rows += [("failed file", str(each)) for each in run.manifest.failures(run.parts.ledger)[1:]]
    if not run.complete:
        rows.append(("incomplete", f"These are the rows saved so far: {run.why_incomplete}."))
    quantiles = [
        (head, *(number(each, _STYLES[name]) for each in result.quantiles[name]))
        for head, name in zip(_HEADS, _STYLES, strict=True)
    ]
    sections = [aligned(rows), table([("by document", *(f"{each:.0%}" for each in QUANTILES)), *quantiles])]
    if result.by:
        sections.append(_groups(result))
    for title, documents in ("highest", result.highest), ("lowest", result.lowest):
        lines = [
            (
                each["file"],
                each["id"] or "",
                str(each["row"]),
                f"{each['tokens']:,}",
                *(number(each[x], y) for x, y in _STYLES.items()),
            )
            for each in documents[:_EXTREMES]
        ]
        heads = f"{title} {result.ranked_by}", "id", "row", "tokens", *_HEADS
        sections += [table([heads, *lines], words=2)] if lines else []
    return sections


def _groups(result: "Report") -> str:
    names, rest = largest({name: each.tokens for name, each in result.groups.items()})
    rows: list[tuple[str, ...]] = [
        (str(result.by), "documents", "tokens", *_HEADS, f"95% of {result.ranked_by}")
    ]
    for name, group in ((name, result.groups[name]) for name in names):
        figures = (number(getattr(group, x), style) for x, style in _STYLES.items())
        rows.append(
            (
                name,
                f"{group.documents:,}",
                f"{group.tokens:,}",
                *figures,
                span(group.interval[result.ranked_by]),
            )
        )
    macro = result.macro_average
    rows.append(("macro average", "", "", *(number(macro[x], style) for x, style in _STYLES.items()), ""))
    return table(rows) + rest
