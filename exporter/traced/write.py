"""Has PyTorch trace a model that is not native, and then writes and checks its graph."""

import json
import subprocess
import sys
from pathlib import Path

from ..bundle import GraphInfo, graph_path
from ..checkpoint.config import common_size
from ..errors import ModelError
from ..json_file import read_json
from ..probe import Probe, check_graph, check_windows
from ..progress import show_elapsed
from ..routes import ExportJob
from ..tokenizer.codec import Tokenizer
from .exported_graph import ExportedGraph
from .replace_head import replace_head


def run_torch_process(job: ExportJob, work: Path) -> list[Probe]:
    """Has PyTorch leave in `work` what the route lacks: tokenizer.json, safetensors or model.onnx.

    Returns PyTorch's scores of the `check_windows`, unless it has no weights to load.
    A process of its own takes PyTorch's memory, its patches and its noise away.
    """
    name = job.route.checkpoint.name
    task = [name, str(job.route.checkpoint.folder), job.route.name, job.route.trusted, job.window, str(work)]
    command = [sys.executable, "-P", "-m", f"{__package__}.torch_process", json.dumps(task)]
    with show_elapsed("Loading and tracing the model with PyTorch"):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode or not (work / "result.json").exists():
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        hint = "It may have run out of memory." if done.returncode < 0 else _shortened(last_line)
        raise ModelError(f"PyTorch's process for {name} ended with status {done.returncode}. {hint}")
    result = read_json(work / "result.json")
    if "refusal" in result:
        raise ModelError(result["refusal"])
    if "failure" in result:
        raise ModelError(f"transformers or optimum could not take {name}: {_shortened(result['failure'])}")
    return list(result["probes"])


def write_traced(
    job: ExportJob, torch_probes: list[Probe], tokenizer: Tokenizer, work: Path, folder: Path
) -> GraphInfo:
    """Writes the traced graph with our head, and checks it against PyTorch, or else its own logits."""
    checkpoint = job.route.checkpoint
    config = checkpoint.config
    exported = ExportedGraph(checkpoint.onnx_files or sorted(work.glob("model.onnx*")), checkpoint.name, work)
    vocabulary = exported.vocabulary
    context = common_size(config, "context", job.window)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    long_from = (config | rope).get("original_max_position_embeddings") if "long_factor" in rope else None
    if job.route.name == "onnx":  # optimum is known to lose these two, and there is no PyTorch to show it.
        context = min(context, long_from or context)
        if config.get("attn_logit_softcapping"):
            raise ModelError(
                f"optimum leaves the soft cap out of {checkpoint.name}'s attention. Score its checkpoint."
            )
    window = min(job.window, context)
    expected = torch_probes or [exported.probe(ids) for ids in check_windows(tokenizer, vocabulary, window)]
    exported.close()
    whole_logits, matmul_weights = replace_head(exported, job.device, folder)
    del exported
    reference = "PyTorch" if torch_probes else "its own logits"
    check_graph(graph_path(folder, "fp32"), expected, checkpoint.name, reference, optimize=True)
    return GraphInfo(
        route=job.route.name,
        vocabulary=vocabulary,
        context=context,
        checked_window=window,
        long_from=long_from,
        matmul_weights=matmul_weights,
        floats_per_token=32 * common_size(config, "width", 4096) + (3 * vocabulary if whole_logits else 0),
        floats_per_pair=3 * common_size(config, "heads", 32),
        whole_logits=whole_logits,
        probe=None if job.device == "cpu" else expected[0],
    )


def _shortened(error: str) -> str:
    """Returns a library's error as one short line, which names our option in place of its keyword."""
    return " ".join(error.split())[:600].replace("`trust_remote_code=True`", "--trust-remote-code")
