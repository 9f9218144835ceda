"""Times one process on one core against two shards on a core each, over one file, in alternating rounds.

Times are of whole processes, start-up included. As a control, each round also has two unrelated runs of the
file's first half, which shows what the machine itself gives for a second core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import harness  # noqa: F401  (turns telemetry off)


def seconds(jobs: list[list[str]]) -> float:
    """Runs the commands at once, on a core each, and returns the time. RUN stands for a new folder."""
    cpus = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        shards = [
            subprocess.Popen(
                ["taskset", "-c", str(cpu), *(run if word == "RUN" else word for word in job)],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for cpu, job in zip(cpus, jobs, strict=False)
        ]
        statuses = [shard.wait() for shard in shards]
        if any(statuses):
            raise SystemExit(f"The shards ended with the statuses {statuses}.")
        return time.perf_counter() - started


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus")
@click.option("--rounds", default=3, show_default=True, help="The number of timed rounds.")
def main(model: str, corpus: str, rounds: int) -> None:
    from fastppl.exporter import load_bundle

    job = [sys.executable, "-m", "fastppl", "score", str(load_bundle(model).folder), corpus]
    half = str(len(Path(corpus).read_bytes().splitlines()) // 2)
    layouts = (
        [[*job, "-o", "RUN"]],
        [[*job, "-o", "RUN", "--shard", f"{index}/2"] for index in range(2)],
        [[*job, "--limit", half]] * 2,
    )
    ratios = []
    for _ in range(rounds):
        one, two, control = map(seconds, layouts)
        ratios.append(one / two)
        print(f"one: {one:.1f} s, two shards: {one / two:.2f}x, control: {one / control:.2f}x", flush=True)
    print(f"median {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
