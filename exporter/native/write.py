"""Writes the graphs of a native family."""

from pathlib import Path

import numpy as np

from ..bundle import Facts, graph_path
from ..checkpoint.weights import Weights
from ..decoder import Decoder
from ..families.common import Plan
from ..int8.calibration import Calibration
from ..probe import SHORT, Probe, probe_ids
from ..tokenizer.encode import Tokenizer
from .cpu import Trace, write_graph
from .gpu import write_gpu_graph


def write_native(
    plan: Plan, files: list[Path], tokenizer: Tokenizer, start: int, device: str, precision: str, folder: Path
) -> Facts:
    shape, weights = plan.architecture, Weights(files, plan.prefix, plan.unused)
    decoder = plan.load(weights)
    for each in dict.fromkeys(("fp32", precision)):
        if device == "cpu":
            calibration = Calibration(decoder, tokenizer.encode) if each == "int8" else None
            write_graph(decoder, start, graph_path(folder, each), calibration)
        else:
            write_gpu_graph(decoder, graph_path(folder, each), device, half=each == "fp16")
        weights.finish()
    ids = [start, *probe_ids(tokenizer.encode, shape.vocabulary, min(SHORT, shape.context) - 1)]
    return Facts(
        route="native",
        vocabulary=shape.vocabulary,
        context=shape.context,
        checked_window=None,
        long_from=shape.long_from,
        matmul_weights=shape.matmul_weights,
        floats_per_token=4 * shape.mlp_width + 8 * shape.width,
        floats_per_pair=-(-shape.heads // 8) if device == "cpu" else 3 * shape.heads,
        whole_logits=False,
        probe=None if device == "cpu" else _probe(decoder, ids),
    )


def _probe(decoder: Decoder, ids: list[int]) -> Probe:
    """By the CPU's operators, which share no kernel and no attention with the GPU's graph."""
    trace = Trace(decoder, np.array(ids[:-1]))
    for layer in map(decoder.layer, range(decoder.architecture.depth)):
        trace.advance(layer)
    return Probe(ids=ids, log_probs=trace.log_probs()[np.arange(len(ids) - 1), ids[1:]].tolist())
