"""Measures the time and peak memory of `report` and `compare` on generated runs with 20 groups."""

import contextlib
import io
import math
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
from harness import peak_memory
from loky import ProcessPoolExecutor

TABLE_ROWS = 100_000


def make_run(path: Path, rows: int, seed: int) -> None:
    """Writes a run of random scores. Runs of different seeds have the same documents."""
    from fastppl.metrics import ratio_columns
    from fastppl.options import ReadingOptions
    from fastppl.store.folder import RunFolder
    from fastppl.store.ledger import CHECKSUM_COLUMNS
    from fastppl.store.manifest import RunManifest, StoredInput

    def scores(start: int) -> pa.Table:
        text = np.random.default_rng(start)
        noise = np.random.default_rng([seed, start])
        tokens = text.lognormal(5.5, 1, TABLE_ROWS).astype(int) + 1
        numbers = np.arange(start, start + TABLE_ROWS)
        nll = tokens * (text.normal(3.3, 0.4, TABLE_ROWS) + noise.normal(0, 0.1, TABLE_ROWS))
        columns = {"file": pa.repeat(f"{start // 10**6}.jsonl", TABLE_ROWS), "row": numbers % 10**6}
        columns["id"] = pa.array(numbers * 10**9).cast(pa.string())
        columns["source"] = text.integers(0, 20, TABLE_ROWS)
        columns |= {"status": pa.repeat("ok", TABLE_ROWS), "error": pa.nulls(TABLE_ROWS, pa.string())}
        columns |= {"nll": nll, "tokens": tokens, "bytes": 4 * tokens, "chars": 4 * tokens, "words": tokens}
        return pa.table(columns | ratio_columns(nll, pa.array(tokens), pa.array(4 * tokens)))

    settings = dict.fromkeys(("model", "model_fingerprint"), str(seed)) | asdict(ReadingOptions())
    settings |= dict.fromkeys(("tokenizer_fingerprint", "sample", "joined"))
    files = range(math.ceil(rows / 10**6))
    inputs = {f"{file}.jsonl": StoredInput("jsonl", 1, str(file), "", [0, 1]) for file in files}
    with contextlib.closing(RunFolder(path)) as folder:
        folder.claim(0, 1, None)
        folder.write_manifest(RunManifest(settings, inputs, {}, None))
        with contextlib.closing(folder.writer(scores(0).schema, folder.parts())) as writer:
            for start in range(0, rows, TABLE_ROWS):
                table = scores(start)
                checksums = pa.array(np.arange(start, start + TABLE_ROWS, dtype=np.uint64))
                for name in CHECKSUM_COLUMNS:
                    table = table.append_column(name, checksums)
                writer.add(table)


def run(*arguments: str) -> str:
    """Runs a command in this process, and returns a line with its time and peak memory."""
    from fastppl.cli import fastppl

    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        fastppl([*arguments, "--by", "source", "--json"], standalone_mode=False)
    return f"{arguments[0]} {time.perf_counter() - started:.1f} s, peak {peak_memory() / 1e6:,.0f} MB"


@click.command(help=__doc__)
@click.option("--millions", default="5,20", show_default=True, help="The sizes to try, in millions of rows.")
def main(millions: str) -> None:
    for count in map(int, millions.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            runs = [str(Path(folder) / name) for name in "ab"]
            for seed, path in enumerate(runs):
                make_run(Path(path), count * 10**6, seed)
            for arguments in ("report", runs[0]), ("compare", *runs):
                with ProcessPoolExecutor(1) as executor:
                    print(f"{count} million rows: {executor.submit(run, *arguments).result()}", flush=True)


if __name__ == "__main__":
    main()
