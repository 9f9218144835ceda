"""Scores signed URLs of a loopback server that fails one request in ten, and kills the run too.

The rows must be those of an unbroken run over local copies. TEXTS is a JSONL file, which is served in four
formats, and once more as by a server without ranges. Requests and pools of texts are small, so that
each fault comes many times, and rows are saved between them.
"""

import gzip
import io
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import click
import harness
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from kills import Trial

sys.path.append(str(harness.HERE.parent / "tests"))

from faulty_server import FAULTS, FaultyServer, Reply, Request

SECRET = "s3cret"
OUTAGE_SECONDS = 3
SETUP = (
    "from fastppl import Scorer; from fastppl.corpus.inputs.remote import clients, file; "
    "file.RUN_BLOCK = {block}; Scorer.pool_bytes = 4 * {block}; clients.STALL_SECONDS = 1"
)


class Server(FaultyServer):
    """One request in ten, at random, meets the next kind of fault. In an outage, all requests are dropped."""

    def __init__(self, files: dict[str, bytes], seed: int) -> None:
        super().__init__(files)
        self.query = f"Signature={SECRET}%2B"
        self.fault = self._choose
        self.chosen: Counter[str | int] = Counter()
        self._random = random.Random(seed)
        self._kinds = cycle([*FAULTS, "outage"])
        self._down_until = 0.0
        self._lock = threading.Lock()

    def reply_to(self, request: Request) -> Reply:
        """Ignores the range of a request for a file that has "stream" in its name."""
        if "stream" in request.path:
            del request.headers["Range"]
        return super().reply_to(request)

    def _choose(self, request: Request) -> str | int | None:
        with self._lock:
            if time.monotonic() < self._down_until:
                self.chosen["dropped within an outage"] += 1
                return "dropped"
            if self._random.random() >= 0.1:
                return None
            kind = next(self._kinds)
            self.chosen[kind] += 1
            if kind != "outage":
                return kind
            self._down_until = time.monotonic() + OUTAGE_SECONDS
            return "dropped"


def in_formats(texts: list[str]) -> dict[str, bytes]:
    """Returns the files to serve, by name. Each holds all of the texts."""
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    table = pa.table({"text": texts})
    parquet = io.BytesIO()
    pq.write_table(table, parquet, row_group_size=50)
    csv = io.BytesIO()
    pyarrow.csv.write_csv(table, csv)
    return {
        "a.jsonl": lines,
        "b.jsonl.gz": gzip.compress(lines),
        "c.parquet": parquet.getvalue(),
        "d.csv": csv.getvalue(),
        "e-stream.jsonl": lines,
    }


@click.command(help=__doc__)
@click.argument("texts", type=Path)
@click.option("--kills", default=10, show_default=True)
@click.option("--seconds", default=8.0, show_default=True, help="The longest life after a first save.")
@click.option("--block", default=4096, show_default=True, help="The bytes in one request.")
@click.option("--seed", default=0, show_default=True)
def main(texts: Path, kills: int, seconds: float, block: int, seed: int) -> None:
    """Runs the trial, and prints the faults that it met."""
    files = in_formats(harness.read_texts(texts))
    with tempfile.TemporaryDirectory() as folder, Server(files, seed) as server:
        copies = [Path(folder) / name for name in files]
        for path in copies:
            path.write_bytes(files[path.name])
        urls = [f"{server.url}/{name}?{server.query}" for name in files]
        trial = Trial(Path(folder), 0.05, SETUP.format(block=block))
        trial.kill_repeatedly(urls, kills, seconds, seed, after_a_save=True)
        trial.finish(urls, list(map(str, copies)))
        print(f"Of {len(server.requests):,} requests:")
        for kind, count in server.chosen.items():
            print(f"{count:>6}  {kind}")
        if any(SECRET.encode() in path.read_bytes() for path in [trial.log, *trial.broken.iterdir()]):
            raise SystemExit("The signature is in a message or in the run folder.")
        print("The signature is in no message, and not in the run folder.")


if __name__ == "__main__":
    main()
