"""Measures the peak memory to export and to score a generated 1B model with a vocabulary of 150,000."""

import tempfile
import time
from pathlib import Path

import click
import random_models
from harness import peak_memory
from loky import ProcessPoolExecutor


def exported(model: Path, bundle: Path) -> int:
    """Exports the model, and returns the peak memory."""
    from fastppl.exporter import export

    export(model, bundle)
    return peak_memory()


def scored(bundle: Path) -> int:
    """Scores two full windows side by side and then batches of many shapes, and returns the peak memory."""
    from fastppl import Scorer

    text = "".join(map(chr, range(32, 127))) * 50
    table = Scorer(bundle).score([text[:4096], *(text[:length] for length in range(1, 200, 13))])
    if set(table["status"].to_pylist()) != {"ok"}:
        raise SystemExit("Not every text was scored.")
    return peak_memory()


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        model = Path(name) / "model"
        bundle = Path(name) / "bundle"
        weights = 4 * random_models.make("1B", model)
        print(f"{weights / 4e9:.2f} billion parameters, {weights / 1e6:,.0f} MB in fp32")
        for step, arguments in (exported, (model, bundle)), (scored, (bundle,)):
            with ProcessPoolExecutor(1) as executor:
                started = time.perf_counter()
                peak = executor.submit(step, *arguments).result()
            seconds = time.perf_counter() - started
            print(
                f"{step.__name__}: {seconds:.0f} s, peak {peak / 1e6:,.0f} MB, {peak / weights:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
