"""Kills one run with SIGKILL at random moments, and compares its rows with those of an unbroken run.

A process lives for a random time of up to --seconds, with 1 or 2 threads. The input must outlast the kills.
The model is small and of random weights, so that most of the time goes to reading and saving.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click
import harness  # noqa: F401  (turns telemetry off)
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import random_models

from fastppl.exporter import export

FLOATS = ["nll", "cross_entropy", "perplexity", "bits_per_byte"]


def rows(run: Path) -> pa.Table:
    """Returns a run's rows in the order of its input."""
    return pq.read_table(run).sort_by([("file", "ascending"), ("row", "ascending")])


class Trial:
    """A run that is killed and one that is not. `setup` is Python to run as each process starts."""

    def __init__(self, folder: Path, save_seconds: float, setup: str = "pass") -> None:
        self.plain = folder / "plain"
        self.broken = folder / "broken"
        self.log = folder / "log.txt"
        random_models.make("small", folder / "model")
        model = export(folder / "model", folder / "bundle").folder
        saving = f"part_writer.SAVE_SECONDS = {save_seconds}"
        program = (
            f"from fastppl import cli; from fastppl.store import part_writer; {saving}; {setup}; cli.main()"
        )
        self._command = [sys.executable, "-c", program, "score", model]

    def kill_repeatedly(
        self, inputs: Sequence[str], kills: int, seconds: float, seed: int, after_a_save: bool = False
    ) -> None:
        """Starts and kills the run. With `after_a_save`, a process's life counts from its first save."""
        generator = random.Random(seed)
        saved = 0
        for kill in range(1, kills + 1):
            life = generator.uniform(0, seconds)
            with self._start([*inputs, "--threads", generator.choice("12")], self.broken) as process:
                while after_a_save and process.poll() is None and self._saved() == saved:
                    time.sleep(0.2)
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(life)
                    print(self.log.read_text())
                    raise SystemExit(f"The run ended before kill {kill}, with status {status}.")
                process.kill()
            saved = self._saved()
            print(f"kill {kill:>2} after {life:4.1f} s: {saved:,} rows saved", flush=True)

    def finish(self, inputs: Sequence[str], plain_inputs: Sequence[str]) -> None:
        """Finishes the run that was killed, and compares it with an unbroken run over `plain_inputs`."""
        if self._start(inputs, self.broken).wait() or self._start(plain_inputs, self.plain).wait():
            raise SystemExit(self.log.read_text())
        ours = rows(self.broken)
        theirs = rows(self.plain)
        if ours.drop_columns(FLOATS) != theirs.drop_columns(FLOATS):
            raise SystemExit(f"The rows differ: {len(ours):,} against {len(theirs):,}.")
        nll = ours["nll"].to_numpy()
        expected = theirs["nll"].to_numpy()
        worst = np.max(np.abs(nll - expected) / np.maximum(expected, 1e-9))
        total = abs(nll.sum() / expected.sum() - 1)
        print(f"The same {len(ours):,} rows. nll differs by {total:.1e} in all, {worst:.1e} in a row.")
        if total > 1e-6:
            raise SystemExit(1)

    def _start(self, arguments: Sequence[str], run: Path) -> subprocess.Popen:
        with self.log.open("a") as log:
            return subprocess.Popen([*self._command, *arguments, "-o", run], stdout=log, stderr=log)

    def _saved(self) -> int:
        return sum(pq.read_metadata(part).num_rows for part in self.broken.glob("part-*.parquet"))


@click.command(help=__doc__)
@click.argument("inputs", nargs=-1, required=True)
@click.option("--kills", default=30, show_default=True, help="The number of times to kill the run.")
@click.option("--seconds", default=4.0, show_default=True, help="The longest time that a process lives.")
@click.option(
    "--save-seconds",
    default=0.05,
    show_default=True,
    help="The time between saves. It is short, so that kills meet writes.",
)
@click.option("--seed", default=0, show_default=True, help="The seed of the random times.")
def main(inputs: tuple[str, ...], kills: int, seconds: float, save_seconds: float, seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder), save_seconds)
        trial.kill_repeatedly(inputs, kills, seconds, seed)
        trial.finish(inputs, inputs)


if __name__ == "__main__":
    main()
