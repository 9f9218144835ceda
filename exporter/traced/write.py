"""Has PyTorch trace a model that is not native, and then writes and checks its graph, or the user's own."""

import gc
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from ..bundle import GraphInfo, graph_path
from ..checkpoint.config import Config, common_size
from ..checkpoint.locate import Checkpoint
from ..checkpoint.onnx_folder import graph_files
from ..checkpoint.weights import check_ignored_tensors
from ..errors import ModelError, UnsupportedDeviceError
from ..families.rotary import rotary_section
from ..json_file import read_json
from ..probe import Probe, as_cases, check_graph, check_windows
from ..progress import show_elapsed
from ..routes import ExportJob
from ..tokenizer.codec import Tokenizer
from .exported_graph import ExportedGraph
from .exporters import installed_exporter
from .replace_head import replace_head


def run_torch_process(job: ExportJob, work: Path) -> list[Probe]:
    """Has PyTorch leave in `work` what the route lacks: tokenizer.json, safetensors or model.onnx.

    Returns PyTorch's scores of the `check_windows`, unless it has no weights to load.
    A process of its own takes PyTorch's memory, its patches and its noise away.
    """
    name = job.route.checkpoint.name
    task = pickle.dumps((replace(job.route, spec=None), job.window, work))
    command = [sys.executable, "-P", "-m", f"{__package__}.torch_process"]
    with show_elapsed("Loading and tracing the model with PyTorch"):
        done = subprocess.run(command, input=task, capture_output=True)
    if done.returncode or not (work / "result.json").exists():
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        hint = "It may have run out of memory." if done.returncode < 0 else _shortened(last_line)
        raise ModelError(f"PyTorch's process for {name} ended with status {done.returncode}. {hint}")
    result = read_json(work / "result.json")
    if "refusal" in result:
        raise ModelError(result["refusal"])
    if "failure" in result:
        raise ModelError(f"{installed_exporter()} could not take {name}: {_shortened(result['failure'])}")
    if job.route.name == "traced":  # The native route checks the tensors itself.
        check_ignored_tensors(result["ignored"])
    return list(result.get("probes", []))


def write_traced(
    job: ExportJob, torch_probes: list[Probe], tokenizer: Tokenizer, work: Path, folder: Path
) -> GraphInfo:
    """Writes the traced graph with our head, and checks it against PyTorch, or else its own logits."""
    checkpoint = job.route.checkpoint
    config = checkpoint.text_config
    exported = ExportedGraph(graph_files(checkpoint.graph or work / "model.onnx"), checkpoint, work)
    own_precision = _own_precision(checkpoint, exported, job.device)
    vocabulary = exported.vocabulary
    context = common_size(config, "context", job.window)
    rope = rotary_section(Config(config))
    long_from = rope.optional("original_max_position_embeddings", 0) if "long_factor" in rope else None
    if checkpoint.graph and not checkpoint.is_from_genai:
        # optimum is known to lose these two, and there is no PyTorch to show it.
        context = min(context, long_from or context)
        if config.get("attn_logit_softcapping"):
            raise ModelError(
                f"optimum leaves the soft cap out of {checkpoint.name}'s attention. Score its checkpoint."
            )
    window = min(job.window, context)
    # Against the graph's own logits, a full window would show no more than the short ones.
    probes = torch_probes or list(map(exported.probe, check_windows(tokenizer, vocabulary, window)[:-1]))
    exported.close()
    whole_logits, matmul_weights = replace_head(exported, job.device, folder, unpadded=bool(own_precision))
    del exported
    gc.collect()  # The old graph's nodes refer to each other, and keep all its weights mapped.
    cases = as_cases(probes)
    if own_precision:
        cases = {f"on {len(probe['log_probs'])} tokens": [probe] for probe in probes}
    reference = "PyTorch" if torch_probes else "its own logits"
    check_graph(graph_path(folder, "fp32"), cases, checkpoint.name, reference, optimize=True)
    return GraphInfo(
        route="onnx" if checkpoint.graph else str(installed_exporter()),
        vocabulary=vocabulary,
        context=context,
        checked_window=window if torch_probes else None,
        long_from=long_from,
        matmul_weights=matmul_weights,
        floats_per_token=32 * common_size(config, "width", 4096) + (3 * vocabulary if whole_logits else 0),
        floats_per_pair=3 * common_size(config, "heads", 32),
        whole_logits=whole_logits,
        probe=None if job.device == "cpu" else probes[0],
        own_precision=own_precision,
    )


def _own_precision(checkpoint: Checkpoint, exported: ExportedGraph, device: str) -> str | None:
    """Returns the precision of a user's graph that must get each window alone, or None for any other.

    A quantized graph may take one scale for a whole batch. genai's graphs choose LongRoPE's frequencies by
    the batch's length, and their config does not say at which.
    """
    if not checkpoint.graph or (exported.precision == "fp32" and not checkpoint.is_from_genai):
        return None
    if device != "cpu":
        raise UnsupportedDeviceError(
            f"{checkpoint.name} is a graph in {exported.precision} that fastppl runs only on a CPU. "
            "Use --device cpu."
        )
    return exported.precision


def _shortened(error: str) -> str:
    """Returns a library's error as one short line, which names our option in place of its keyword."""
    return " ".join(error.split())[:600].replace("`trust_remote_code=True`", "--trust-remote-code")
