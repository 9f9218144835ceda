"""Fills a folder with the bundle of a checkpoint."""

import hashlib
from pathlib import Path

from .bundle import GRAPH_VERSION, TOKENIZER, Manifest, graph_path
from .calibration import Calibration
from .checkpoint import Checkpoint
from .errors import ModelError
from .families.common import Plan
from .graph import write_graph
from .tokenizer import Tokenizer
from .vocabulary import read_tokenizer, start_token, write_tokenizer
from .weights import Weights


def convert(checkpoint: Checkpoint, plan: Plan, fingerprint: str, precision: str, folder: Path) -> None:
    shape = plan.architecture
    tokenizer = read_tokenizer(checkpoint)
    write_tokenizer(tokenizer, folder / TOKENIZER)
    weights = Weights(checkpoint.weight_files, plan.prefix)
    start = start_token(checkpoint, tokenizer, shape.vocabulary)
    if precision == "int8" and start is None:
        raise ModelError(
            f"{checkpoint.name} names no BOS or EOS token, and int8 needs one. Use --precision fp32."
        )
    decoder = plan.load(weights)
    write_graph(decoder, start or 0, graph_path(folder, "fp32"))
    weights.finish()
    if precision == "int8":
        calibration = Calibration(decoder, Tokenizer(folder / TOKENIZER).encode)
        write_graph(decoder, start or 0, graph_path(folder, precision), calibration)
    Manifest(
        source=checkpoint.name if checkpoint.commit else checkpoint.folder.resolve().name,
        revision=checkpoint.commit,
        fingerprint=fingerprint,
        tokenizer_fingerprint=hashlib.sha256((folder / TOKENIZER).read_bytes()).hexdigest(),
        precision=precision,
        graph_version=GRAPH_VERSION,
        vocabulary=shape.vocabulary,
        context=shape.context,
        start_token=start,
        width=shape.width,
        mlp_width=shape.mlp_width,
        heads=shape.heads,
        matmul_weights=shape.matmul_weights,
        files={path.name: path.stat().st_size for path in sorted(folder.iterdir())},
    ).write(folder)
