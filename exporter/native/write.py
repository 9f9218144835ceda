"""Loads a model of a native family, and writes the graphs that an export asks for."""

from math import ceil
from pathlib import Path

from ..bundle import GraphInfo
from ..checkpoint.weights import Weights
from ..probe import short_window
from ..routes import ExportJob
from ..tokenizer.codec import Tokenizer
from .cpu import write_cpu_fp32, write_cpu_int8
from .gpu import reference_probe, write_gpu_graph


def write_native(
    job: ExportJob, weight_files: list[Path], tokenizer: Tokenizer, first_tokens: list[int], folder: Path
) -> GraphInfo:
    """Writes the fp32 graph, and then that of the job's precision if it is another.

    `first_tokens` are the start token, and then any others that a window in int8 may begin with.
    """
    start_token = first_tokens[0]
    spec = job.route.spec
    assert spec is not None
    arch = spec.arch
    weights = Weights(weight_files, spec.prefix, spec.unused, job.route.checkpoint.adapter)
    decoder = spec.load(weights)
    on_cpu = job.device == "cpu"
    for precision in dict.fromkeys(("fp32", job.precision)):
        if not on_cpu:
            write_gpu_graph(decoder, job.device, precision, folder)
        elif precision == "fp32":
            write_cpu_fp32(decoder, start_token, folder)
        else:
            write_cpu_int8(decoder, first_tokens, tokenizer, folder)
        if precision == "fp32":
            weights.check_unread()
    ids = short_window(tokenizer, start_token, arch.vocabulary, arch.context)
    return GraphInfo(
        route="native",
        vocabulary=arch.vocabulary,
        context=arch.context,
        checked_window=None,
        long_from=arch.long_from,
        matmul_weights=arch.matmul_weights,
        floats_per_token=4 * arch.mlp_width + 8 * arch.width,
        floats_per_pair=ceil(arch.heads / 8) if on_cpu else 3 * arch.heads,
        whole_logits=False,
        probe=None if on_cpu else reference_probe(decoder, ids),
        own_precision=None,
    )
