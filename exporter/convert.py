"""Fills a folder with the bundle of a checkpoint."""

import logging
import tempfile
from pathlib import Path

from .bundle import CHAT_TEMPLATE, GRAPH_VERSION, TOKENIZER, BundleManifest, graph_path
from .checkpoint.already_merged import refuse_already_merged
from .checkpoint.locate import Checkpoint
from .errors import ModelError
from .native.write import write_native
from .probe import as_cases, check_graph
from .progress import show_elapsed
from .routes import ExportJob
from .tokenizer.added_tokens import token_ids
from .tokenizer.chat_template import ChatTemplate
from .tokenizer.codec import Tokenizer
from .tokenizer.start_token import embeddable
from .tokenizer.tokenizer_json import TokenizerJson
from .traced.write import run_torch_process, write_traced

_MOST_SPARE_ROWS = 0.1  # A model's vocabulary is often padded, but by no more than this share.

log = logging.getLogger("fastppl")


def convert(job: ExportJob, folder: Path) -> None:
    """Writes the tokenizer, the graphs and the manifest into the empty `folder`."""
    route = job.route
    checkpoint = route.checkpoint
    if checkpoint.adapter and checkpoint.adapter.repository == checkpoint.base:
        refuse_already_merged(checkpoint, checkpoint.adapter)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        torch_probes = run_torch_process(job, work) if route.why_torch else []
        tokenizer_file = checkpoint.tokenizer.find(TOKENIZER) or work / TOKENIZER
        tokenizer_json = TokenizerJson.read(checkpoint, tokenizer_file, job.rules)
        tokenizer_json.write(folder / TOKENIZER)
        tokenizer = Tokenizer(folder / TOKENIZER)
        prefix, _ = tokenizer.affixes()
        chat = ChatTemplate.of_checkpoint(checkpoint, tokenizer_json.settings).with_source(job.chat_template)
        chat.write(folder / CHAT_TEMPLATE)
        first_tokens = []
        if route.spec:
            start_token, harness_token = tokenizer_json.start_tokens(prefix, route.spec.arch.vocabulary)
            if job.precision == "int8" and start_token is None:
                raise ModelError(
                    f"{checkpoint.name} names no BOS or EOS token that can begin a text, and int8 needs one. "
                    "Use --precision fp32, with --start-token."
                )
            first_tokens = [start_token or 0]
            if job.precision == "int8" and chat.exists:
                of_chat = chat.first_tokens(Tokenizer(folder / TOKENIZER, matches_special=True))
                first_tokens = list(
                    dict.fromkeys(first_tokens + embeddable(route.spec.arch.vocabulary, of_chat))
                )
            weight_files = sorted(work.glob("*.safetensors")) or checkpoint.weight_files
            info = write_native(job, weight_files, tokenizer, first_tokens, folder)
            if torch_probes:
                graph = graph_path(folder, "fp32")
                with show_elapsed("Checking the graph against PyTorch"):
                    check_graph(graph, as_cases(torch_probes), checkpoint.name, "PyTorch", optimize=False)
        else:
            with show_elapsed("Writing and checking the graph"):
                info = write_traced(job, torch_probes, tokenizer, work, folder)
            start_token, harness_token = tokenizer_json.start_tokens(prefix, info.vocabulary)
    if checkpoint.named_tokenizer:
        _warn_of_another_vocabulary(tokenizer_json, info.vocabulary)
    BundleManifest(
        source=_short_name(checkpoint),
        revision=checkpoint.commit,
        fingerprint=job.fingerprint,
        tokenizer_fingerprint=tokenizer_json.fingerprint,
        precision=job.precision,
        device=job.device,
        graph_version=GRAPH_VERSION,
        start_token=start_token,
        harness_token=harness_token,
        first_tokens=first_tokens,
        files={path.name: path.stat().st_size for path in sorted(folder.iterdir())},
        **vars(info),
    ).write(folder)


def _short_name(checkpoint: Checkpoint) -> str:
    """Returns a Hub id, or the last part of a path, since a bundle may be handed on to others."""
    path = Path(checkpoint.name)
    if checkpoint.commit:
        return checkpoint.name
    return path.resolve().name if path.is_dir() else path.name


def _warn_of_another_vocabulary(tokenizer: TokenizerJson, vocabulary: int) -> None:
    size = len(token_ids(tokenizer.content))
    if abs(size - vocabulary) > _MOST_SPARE_ROWS * vocabulary:
        name = tokenizer.checkpoint.tokenizer.name
        message = "The tokenizer of %s has %d tokens, and the model has %d. Check that they belong together."
        log.warning(message, name, size, vocabulary)
