"""Time and peak memory of `report` and `compare` on generated runs, by 20 groups."""

import contextlib
import io
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
from harness import peak_memory
from loky import ProcessPoolExecutor

STEP = 100_000


def make_run(path: Path, rows: int, seed: int) -> None:
    from fastppl.metrics import ratio_columns
    from fastppl.options import ReadingOptions
    from fastppl.store import CHECKSUM_COLUMNS, RunFolder, RunManifest, StoredInput

    def scores(start: int) -> pa.Table:
        text, noise = np.random.default_rng(start), np.random.default_rng([seed, start])
        tokens, numbers = text.lognormal(5.5, 1, STEP).astype(int) + 1, np.arange(start, start + STEP)
        nll = tokens * (text.normal(3.3, 0.4, STEP) + noise.normal(0, 0.1, STEP))
        columns = {"file": pa.repeat(f"{start // 10**6}.jsonl", STEP), "row": numbers % 10**6}
        columns |= {"id": pa.array(numbers * 10**9).cast(pa.string()), "source": text.integers(0, 20, STEP)}
        columns |= {"status": pa.repeat("ok", STEP), "error": pa.nulls(STEP, pa.string()), "nll": nll}
        columns |= {"tokens": tokens, "bytes": 4 * tokens, "chars": 4 * tokens, "words": tokens}
        return pa.table(columns | ratio_columns(nll, pa.array(tokens), pa.array(4 * tokens)))

    settings = dict.fromkeys(("model", "model_fingerprint"), str(seed)) | asdict(ReadingOptions())
    settings |= dict.fromkeys(("tokenizer_fingerprint", "sample", "joined"))
    inputs = {f"{at}.jsonl": StoredInput("jsonl", 1, str(at), "", [0, 1]) for at in range(-(-rows // 10**6))}
    with contextlib.closing(RunFolder(path)) as folder:
        folder.claim(0, 1, None)
        folder.write_manifest(RunManifest(settings, inputs, {}, None))
        with contextlib.closing(folder.writer(scores(0).schema, folder.parts())) as writer:
            for start in range(0, rows, STEP):
                table = scores(start)
                for mark in CHECKSUM_COLUMNS:
                    table = table.append_column(
                        mark, pa.array(np.arange(start, start + STEP, dtype=np.uint64))
                    )
                writer.add(table)


def run(*arguments: str) -> str:
    from fastppl.cli import fastppl

    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        fastppl([*arguments, "--by", "source", "--json"], standalone_mode=False)
    return f"{arguments[0]} {time.perf_counter() - started:.1f} s, peak {peak_memory() / 1e6:,.0f} MB"


@click.command(help=__doc__)
@click.option("--millions", default="5,20", show_default=True)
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
