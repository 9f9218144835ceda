"""Counts how often the 95% interval covers the true figure, in samples of the documents of a real RUN."""

import click
import numpy as np
import pyarrow.parquet as pq

from fastppl import Totals

METRICS = "cross_entropy", "bits_per_byte"


@click.command(help=__doc__)
@click.argument("run")
@click.option("--draws", default=4000, show_default=True, help="The number of samples of each size.")
def main(run: str, draws: int) -> None:
    table = pq.read_table(run, columns=["file", "row", "status", "nll", "tokens", "bytes", "chars", "words"])
    table = table.sort_by([("file", "ascending"), ("row", "ascending")])  # A run's own order varies.
    truth = Totals.from_table(table)
    random = np.random.default_rng(0)
    for count in (100, 300, 1000, 3000):
        samples = [
            Totals.from_table(table.take(random.integers(0, len(table), count))).interval
            for _ in range(draws)
        ]
        line = f"{count:>5} documents:"
        for name in METRICS:
            given = np.array([sample[name] for sample in samples if sample[name]])
            covered = (given[:, 0] <= getattr(truth, name)) & (getattr(truth, name) <= given[:, 1])
            line += f"  {name} {covered.mean():.1%} of the {len(given):,} given"
        print(line, flush=True)


if __name__ == "__main__":
    main()
