"""Fills a folder with the bundle of a checkpoint."""

import tempfile
from pathlib import Path

from .bundle import GRAPH_VERSION, TOKENIZER, BundleManifest, graph_path
from .errors import ModelError
from .native.write import write_native
from .probe import check_graph
from .progress import show_elapsed
from .routes import ExportJob
from .tokenizer.codec import Tokenizer
from .tokenizer.tokenizer_json import TokenizerJson
from .traced.write import run_torch_process, write_traced


def convert(job: ExportJob, folder: Path) -> None:
    """Writes the tokenizer, the graphs and the manifest into the empty `folder`."""
    route = job.route
    checkpoint = route.checkpoint
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        torch_probes = run_torch_process(job, work) if route.why_torch else []
        tokenizer_file = checkpoint.find(TOKENIZER) or work / TOKENIZER
        tokenizer_json = TokenizerJson.read(checkpoint, tokenizer_file, job.rules)
        tokenizer_json.write(folder / TOKENIZER)
        tokenizer = Tokenizer(folder / TOKENIZER)
        prefix, _ = tokenizer.affixes()
        if route.spec:
            start_token, harness_token = tokenizer_json.start_tokens(prefix, route.spec.arch.vocabulary)
            if job.precision == "int8" and start_token is None:
                raise ModelError(
                    f"{checkpoint.name} names no BOS or EOS token that can begin a text, and int8 needs one. "
                    "Use --precision fp32, with --start-token."
                )
            weight_files = sorted(work.glob("*.safetensors")) or checkpoint.weight_files
            info = write_native(job, weight_files, tokenizer, start_token or 0, folder)
            if torch_probes:
                graph = graph_path(folder, "fp32")
                with show_elapsed("Checking the graph against PyTorch"):
                    check_graph(graph, torch_probes, checkpoint.name, "PyTorch", optimize=False)
        else:
            with show_elapsed("Writing and checking the graph"):
                info = write_traced(job, torch_probes, tokenizer, work, folder)
            start_token, harness_token = tokenizer_json.start_tokens(prefix, info.vocabulary)
    BundleManifest(
        source=checkpoint.name if checkpoint.commit else checkpoint.folder.resolve().name,
        revision=checkpoint.commit,
        fingerprint=job.fingerprint,
        tokenizer_fingerprint=tokenizer_json.fingerprint,
        precision=job.precision,
        device=job.device,
        graph_version=GRAPH_VERSION,
        start_token=start_token,
        harness_token=harness_token,
        files={path.name: path.stat().st_size for path in sorted(folder.iterdir())},
        **vars(info),
    ).write(folder)
