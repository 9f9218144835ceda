"""Holds one tool loaded, and scores each list of texts that arrives on stdin."""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from harness import peak_memory


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print.
    job = json.loads(sys.argv[1])
    tool = import_module(f"tools.{job['tool']}")
    subject = job["model"], job["variant"], Path(job["folder"])
    if job["setting"] is None:
        tool.prepare(*subject)
        return
    score = tool.load(*subject, job["window"], job["threads"], **job["setting"])
    for line in sys.stdin:
        texts = json.loads(line)
        started = time.perf_counter()
        nll, tokens = score(texts)
        seconds = time.perf_counter() - started
        peak = peak_memory()
        print(json.dumps({"nll": nll, "tokens": tokens, "seconds": seconds, "peak": peak}), file=replies)


if __name__ == "__main__":
    main()
