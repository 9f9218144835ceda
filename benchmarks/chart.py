"""Draws the results that compare.py saved, with a panel for each of the files SAVED."""

import json
from pathlib import Path

import click
from harness import ACCURATE
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.patches import Patch

COLOURS = {"fastppl": "#1565c0", f"drift under {ACCURATE:.1%}": "#78909c", "more drift": "#f0c4b4"}


def bar_colour(row: dict) -> str:
    """Returns the colour that COLOURS gives to one tool's result."""
    ours, accurate, drifting = COLOURS.values()
    if row["name"].startswith("fastppl"):
        return ours
    return accurate if abs(row["drift"]) < ACCURATE else drifting


@click.command(help=__doc__)
@click.argument("saved", nargs=-1, required=True, type=Path)
@click.option("-o", "--output", required=True, type=Path, help="The image file to write.")
def main(saved: tuple[Path, ...], output: Path) -> None:
    rcParams["svg.fonttype"] = "none"
    figure = Figure((5.5 * len(saved), 4), layout="constrained")
    for axes, path in zip(figure.subplots(1, len(saved), squeeze=False)[0], saved, strict=True):
        run = json.loads(path.read_bytes())
        rows = sorted(run["results"], key=lambda row: row["tokens_per_second"])
        names = [row["name"] for row in rows]
        speeds = [row["tokens_per_second"] for row in rows]
        bars = axes.barh(names, speeds, color=[bar_colour(row) for row in rows])
        drifts = [f" ({row['drift']:+.2%})" if abs(row["drift"]) >= 5e-5 else "" for row in rows]
        labels = [f"{speed:,.0f}{drift}" for speed, drift in zip(speeds, drifts, strict=True)]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set(title=f"{run['model'].rpartition('/')[2]} on {run['corpus']}", xlabel="tokens/s (drift)")
        axes.margins(x=0.4)
        axes.spines[["top", "right"]].set_visible(False)
    handles = [Patch(color=colour, label=label) for label, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output, metadata={"Date": None} if output.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
