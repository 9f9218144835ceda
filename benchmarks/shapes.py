"""Measures memory over thousands of batches of differing shapes, on a small model of random weights."""

import tempfile
from pathlib import Path

import click
import numpy as np
import random_models
from harness import peak_memory

from fastppl import Scorer
from fastppl.exporter import export


@click.command(help=__doc__)
@click.option("--thousands", default=4, show_default=True, help="The number of batches, in thousands.")
def main(thousands: int) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model"
        random_models.make("small", model)
        scorer = Scorer(export(model, Path(folder) / "bundle").folder)
        for count in range(1, thousands + 1):
            for length in np.exp(random.uniform(0, np.log(1024), 1000)).astype(int).tolist():
                scorer.score(["x" * length] * random.integers(1, max(512 // length, 1) + 1))
            print(f"{count},000 batches: peak {peak_memory() / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
