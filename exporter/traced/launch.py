"""Has PyTorch's part done in a process of its own, which takes its memory, its patches and its noise away."""

import json
import subprocess
import sys
from pathlib import Path

from ..errors import ModelError
from ..probe import Probe
from ..routes import Route


def through_pytorch(route: Route, window: int, work: Path) -> list[Probe]:
    """Leaves in `work` what the route lacks: tokenizer.json, safetensors or model.onnx.

    Returns what PyTorch makes of the windows for the checks; none where there are no weights for it.
    """
    source = route.checkpoint
    job = [source.name, str(source.folder), route.name, route.trusted, window, str(work)]
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.torch_process", json.dumps(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if done.returncode or not (work / "result.json").exists():
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:500]
        hint = "It may have run out of memory." if done.returncode < 0 else last
        raise ModelError(f"PyTorch's process for {source.name} ended with status {done.returncode}. {hint}")
    result: list[Probe] | str = json.loads((work / "result.json").read_bytes())
    if isinstance(result, str):
        raise ModelError(result)
    return result
