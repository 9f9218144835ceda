"""Kills one run with SIGKILL at random moments, and compares its rows with those of an unbroken run.

A sitting lives for a random time of up to --seconds, with 1 or 2 threads. The input must outlast the kills.
The model is small and of random weights, so that most of a sitting goes to reading and saving.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import harness  # noqa: F401  (turns telemetry off)
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import random_models

from fastppl.exporter import export

SETUP = "from fastppl import cli, store; store.parts.SAVE_SECONDS"
FLOATS = ["nll", "cross_entropy", "perplexity", "bits_per_byte"]


def rows(run: Path) -> pa.Table:
    return pq.read_table(run).sort_by([("file", "ascending"), ("row", "ascending")])


@click.command(help=__doc__)
@click.argument("inputs", nargs=-1, required=True)
@click.option("--kills", default=30, show_default=True)
@click.option("--seconds", default=4.0, show_default=True)
@click.option("--save-seconds", default=0.05, show_default=True, help="Short, so that kills meet writes.")
@click.option("--seed", default=0, show_default=True)
def main(inputs: tuple[str, ...], kills: int, seconds: float, save_seconds: float, seed: int) -> None:
    choice = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        plain, broken = Path(folder) / "plain", Path(folder) / "broken"
        random_models.make("small", Path(folder) / "model")
        model = export(Path(folder) / "model", Path(folder) / "bundle").folder
        command = [
            sys.executable,
            "-c",
            f"{SETUP} = {save_seconds}; cli.main()",
            "score",
            model,
            *inputs,
            "-o",
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for kill in range(1, kills + 1):
            life, threads = choice.uniform(0, seconds), choice.choice("12")
            try:
                status = subprocess.run([*command, broken, "--threads", threads], timeout=life, **quiet)
            except subprocess.TimeoutExpired:  # It has sent SIGKILL.
                saved = len(rows(broken)) if any(broken.glob("*.parquet")) else 0
                print(f"kill {kill:>2} after {life:4.1f} s: {saved:,} rows saved", flush=True)
            else:
                raise SystemExit(f"The run ended before kill {kill}, with status {status.returncode}.")
        for run in (broken, plain):
            subprocess.run([*command, run], check=True, **quiet)
        ours, theirs = rows(broken), rows(plain)
    if ours.drop_columns(FLOATS) != theirs.drop_columns(FLOATS):
        raise SystemExit(f"The rows differ: {len(ours):,} against {len(theirs):,}.")
    nll, expected = ours["nll"].to_numpy(), theirs["nll"].to_numpy()
    worst, total = np.max(np.abs(nll - expected) / np.maximum(expected, 1e-9)), nll.sum() / expected.sum() - 1
    print(f"The same {len(ours):,} rows. nll differs by {abs(total):.1e} in all, {worst:.1e} in a row.")
    sys.exit(int(abs(total) > 1e-6))


if __name__ == "__main__":
    main()
