"""Measures the speed and memory of all but the model: reading, tokenizing, windowing, batching and writing.

The session is replaced by one that answers at once. CORPUS, a JSONL file, is repeated up to each size, as
lines and as Parquet in a single row group.
"""

import json
import tempfile
import time
from itertools import cycle
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import peak_memory, read_texts
from loky import ProcessPoolExecutor


def run(model: str, source: Path, sizes: str = "cpu") -> str:
    """Scores `source` with the stand-in session, and returns a line of figures."""
    from fastppl import Scorer, score_corpus
    from fastppl.engine.backends import devices
    from fastppl.engine.backends.cpu import Session

    Session.__init__ = lambda *_, **__: None
    Session.run = lambda _, batch, options=None: np.full(len(batch.targets), -1, np.float32)
    devices._BATCH_TOKENS["cpu"] = devices._BATCH_TOKENS[sizes]
    devices._POOL_BYTES["cpu"] = devices._POOL_BYTES[sizes]
    scorer = Scorer(model, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        summary = score_corpus(scorer, source, folder)
        seconds = time.perf_counter() - started
        parts = len(list(Path(folder).glob("*.parquet")))
    if not summary.complete or summary.failed:
        raise SystemExit(f"{source} was not scored whole.")
    return (
        f"{source.name:<18}{source.stat().st_size / 1e6:>6,.0f} MB, {summary.documents:>10,} documents: "
        f"{summary.tokens / seconds / 1e6:.2f} million tokens/s, peak {peak_memory() / 1e6:,.0f} MB, "
        f"{parts} part(s)"
    )


def repeated(corpus: Path, size: int, path: Path) -> None:
    """Writes the corpus's lines over and over, up to `size` bytes."""
    with path.open("wb") as file:
        for line in cycle(corpus.read_bytes().splitlines(keepends=True)):
            size -= file.write(line)
            if size <= 0:
                return


def one_row_group(corpus: Path, size: int, path: Path) -> None:
    """Writes about `size` bytes of the corpus's texts as Parquet, in a single row group."""
    texts = pa.array(read_texts(corpus), pa.large_string())
    table = pa.table({"text": pa.chunked_array([texts] * (size // texts.nbytes + 1))})
    pq.write_table(table, path, row_group_size=len(table), use_dictionary=False, compression="none")


def one_document(corpus: Path, size: int, path: Path) -> None:
    """Writes one JSON record whose text has `size` characters."""
    text = "\n".join(read_texts(corpus))
    path.write_text(json.dumps({"text": (text * (size // len(text) + 1))[:size]}))


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option("--megabytes", default="100,1000", show_default=True, help="The sizes of input to try.")
@click.option(
    "--document-megabytes",
    default=50,
    show_default=True,
    help="The size of one long document, or 0 for none.",
)
@click.option(
    "--sizes", default="cpu", show_default=True, help="The device whose batch and pool sizes are used."
)
def main(model: str, corpus: Path, megabytes: str, document_megabytes: int, sizes: str) -> None:
    from fastppl.exporter import load_bundle

    load_bundle(model)
    makers = {"lines.jsonl": repeated, "one-group.parquet": one_row_group}
    cases = [(name, make, int(size)) for name, make in makers.items() for size in megabytes.split(",")]
    for name, make, size in [*cases, ("document.jsonl", one_document, document_megabytes)]:
        if size:
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as executor:
                source = Path(folder) / name
                make(corpus, size * 10**6, source)
                print(executor.submit(run, model, source, sizes).result(), flush=True)


if __name__ == "__main__":
    main()
