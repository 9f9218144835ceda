"""Fills a folder with the bundle of a checkpoint."""

import tempfile
from pathlib import Path

from . import traced
from .bundle import GRAPH_VERSION, TOKENIZER, BundleManifest
from .errors import ModelError
from .native.write import write_native
from .progress import show_elapsed
from .routes import Route
from .tokenizer.encode import Tokenizer
from .tokenizer.tokenizer_json import Vocabulary


def convert(
    route: Route, fingerprint: str, device: str, precision: str, window: int, rules: int, folder: Path
) -> None:
    """A graph that PyTorch has a hand in is checked up to `window`."""
    checkpoint = route.checkpoint
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        with show_elapsed("Loading and tracing the model with PyTorch"):
            loaded = traced.through_pytorch(route, window, work) if route.need else None
        vocabulary = Vocabulary.read(checkpoint, checkpoint.find(TOKENIZER) or work / TOKENIZER, rules)
        vocabulary.write(folder / TOKENIZER)
        tokenizer = Tokenizer(folder / TOKENIZER)
        added = tokenizer.affixes()[0]
        if route.plan:
            start, harness_token = vocabulary.start_tokens(added, route.plan.architecture.vocabulary)
            if precision == "int8" and start is None:
                raise ModelError(
                    f"{checkpoint.name} names no BOS or EOS token that can begin a text, and int8 needs one. "
                    "Use --precision fp32, with --start-token."
                )
            files = sorted(work.glob("*.safetensors")) or checkpoint.weight_files
            facts = write_native(route.plan, files, tokenizer, start or 0, device, precision, folder)
            if loaded:
                with show_elapsed("Checking the graph against PyTorch"):
                    traced.check(folder, loaded, checkpoint.name, "PyTorch", optimize=False)
        else:
            with show_elapsed("Writing and checking the graph"):
                facts = traced.write_traced(route, loaded, tokenizer, device, window, work, folder)
            start, harness_token = vocabulary.start_tokens(added, facts.vocabulary)
    BundleManifest(
        source=checkpoint.name if checkpoint.commit else checkpoint.folder.resolve().name,
        revision=checkpoint.commit,
        fingerprint=fingerprint,
        tokenizer_fingerprint=vocabulary.fingerprint,
        precision=precision,
        device=device,
        graph_version=GRAPH_VERSION,
        start_token=start,
        harness_token=harness_token,
        files={path.name: path.stat().st_size for path in sorted(folder.iterdir())},
        **vars(facts),
    ).write(folder)
