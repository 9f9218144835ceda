"""What the benchmarks share: the tools' environments, and workers in them."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("FASTPPL_BENCHMARKS", HERE / ".work")).resolve()

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}

ACCURATE = 0.005  # A peer counts as accurate if its drift is below this.

_ENVIRONMENTS = {
    "transformers": "torch",
    "ctranslate2": "torch",
    "optimum": "optimum",
    "openvino": "openvino",
}


def python(tool: str) -> str:
    """Returns the path of the Python in which `tool` is installed."""
    if tool == "fastppl":
        return sys.executable
    path = WORK / _ENVIRONMENTS[tool] / "bin" / "python"
    if not path.exists():
        raise SystemExit(f"{path} is missing. Run benchmarks/install.sh first.")
    return str(path)


def read_texts(path: Path, count: int | None = None) -> list[str]:
    """Returns the first `count` texts of a JSONL file, or all of them."""
    with path.open(encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in islice(file, count)]


def measure(*command: str | Path) -> float:
    """Runs a command, and returns the seconds that its whole process takes."""
    started = time.perf_counter()
    with log_file() as log:
        if subprocess.run(command, stdout=log, stderr=log).returncode:
            raise SystemExit(f"{command[:3]} failed; see {log.name}.")
    return time.perf_counter() - started


def peak_memory() -> int:
    """Returns this process's peak bytes, mapped files included. getrusage would count its parent's too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def log_file() -> TextIO:
    """Opens the file that collects the tools' output."""
    WORK.mkdir(parents=True, exist_ok=True)
    return (WORK / "log.txt").open("a")


@dataclass(frozen=True)
class Entry:
    """One row of the comparison."""

    tool: str
    variant: str
    model: str
    window: int
    threads: int
    interpreter: str | None = None  # This replaces the Python of the tool's own environment.

    @property
    def name(self) -> str:
        """The row's label."""
        return f"{self.tool} {self.variant}"

    def command(self, setting: dict[str, Any] | None, folder: Path | None = None) -> list[str]:
        """Returns the command of a worker. Without a setting, it prepares the model and ends."""
        job = vars(self) | {"folder": str(folder or self.folder), "setting": setting}
        return [self.interpreter or python(self.tool), str(HERE / "worker.py"), json.dumps(job)]

    @property
    def folder(self) -> Path:
        """The folder of the model as the tool has prepared it."""
        return WORK / "models" / f"{self.model.replace('/', '--')}-{self.tool}-{self.variant}"

    def prepare(self) -> None:
        """Has the tool convert the model, unless it has done so before."""
        if not self.folder.exists():
            partial = self.folder.with_name("partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.parent.mkdir(parents=True, exist_ok=True)
            measure(*self.command(None, partial))
            partial.rename(self.folder)


class Worker:
    """A process that keeps one tool loaded with one setting."""

    def __init__(self, entry: Entry, setting: dict[str, Any]) -> None:
        with log_file() as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(entry.command(setting), text=True, bufsize=1, **pipes)
        self._entry = entry

    def score(self, texts: list[str]) -> dict[str, float]:
        """Scores the texts, and returns `nll`, `tokens`, `seconds` and the `peak` memory."""
        print(json.dumps(texts), file=self._process.stdin)
        reply = self._process.stdout.readline()
        if not reply:
            raise SystemExit(f"{self._entry.name} failed; see {WORK / 'log.txt'}.")
        return json.loads(reply)

    def close(self) -> None:
        """Ends the process."""
        self._process.communicate()
