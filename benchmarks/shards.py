"""One process on one core against two shards on a core each, over one file, in alternating rounds.

Times are of whole processes, start-up included.
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import click
import harness  # noqa: F401  (turns telemetry off)


def seconds(job: list[str], count: int) -> float:
    cpus = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        shards = [
            subprocess.Popen(
                ["taskset", "-c", str(cpus[index]), *job, "-o", run, "--shard", f"{index}/{count}"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for index in range(count)
        ]
        if any(statuses := [each.wait() for each in shards]):
            raise SystemExit(f"The shards ended with the statuses {statuses}.")
        return time.perf_counter() - started


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus")
@click.option("--rounds", default=3, show_default=True)
def main(model: str, corpus: str, rounds: int) -> None:
    from fastppl.exporter import load_bundle

    job = [sys.executable, "-m", "fastppl", "score", str(load_bundle(model).folder), corpus]
    ratios = []
    for _ in range(rounds):
        one, two = seconds(job, 1), seconds(job, 2)
        ratios.append(one / two)
        print(f"one: {one:.1f} s, two shards: {two:.1f} s, {one / two:.2f}x", flush=True)
    print(f"median {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
