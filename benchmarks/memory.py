"""Measures the peak memory of a run over some documents and over ten times as many, in fresh processes.

At int8 the peak is given twice: while the drift guard runs, and after it.
"""

import tempfile
from pathlib import Path

import click
from harness import peak_memory
from loky import ProcessPoolExecutor


def run(model: str, corpus: Path, precision: str, limit: int) -> str:
    """Scores `limit` documents, and returns a line with the peaks before and while scoring."""
    from fastppl import score_corpus

    peaks = []

    def reset_once(_: object) -> None:
        if not peaks:
            peaks.append(peak_memory())
            Path("/proc/self/clear_refs").write_text("5")

    with tempfile.TemporaryDirectory() as folder:
        summary = score_corpus(
            model, corpus, folder, limit=limit, precision=precision, on_progress=reset_once
        )
    return (
        f"{precision}, {summary.documents:>4} documents, {summary.tokens:>7,} tokens: "
        f"{peaks[0] / 1e6:,.0f} MB before scoring, {peak_memory() / 1e6:,.0f} MB while scoring"
    )


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option(
    "--documents", default=25, show_default=True, help="The number of documents in the smaller run."
)
def main(model: str, corpus: Path, documents: int) -> None:
    from fastppl.exporter import load_bundle

    for precision in ("fp32", "int8"):
        load_bundle(model, precision=precision)
        for limit in (documents, 10 * documents):
            with ProcessPoolExecutor(1) as executor:
                print(executor.submit(run, model, corpus, precision, limit).result(), flush=True)


if __name__ == "__main__":
    main()
