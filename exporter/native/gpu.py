"""The decoder's forward pass as an ONNX graph for a GPU, with no loops.

In fp16 on CUDA the products and attention are in fp16. The residual stream, the norms and the softmax over
the vocabulary stay in fp32. On WebGPU only the stored matrices are in fp16.
"""

from pathlib import Path

import numpy as np

from ..bundle import graph_path, weights_path
from ..decoder import Decoder
from ..graph.attention import GpuAttention
from ..graph.builder import BundleGraph, as_floats
from ..graph.delta_rule import StockDeltaRule
from ..graph.eager import EagerPass
from ..graph.head import head_log_probs
from ..graph.layers import decoder_layer
from ..graph.stock import StockBackend, initial_stream, normalize
from ..probe import Probe
from ..progress import show_count


def write_gpu_graph(decoder: Decoder, device: str, precision: str, folder: Path) -> None:
    """Writes the graph of one precision, and its weights."""
    arch = decoder.arch
    half = precision == "fp16"
    with weights_path(folder, precision).open("wb") as data:
        graph = BundleGraph(data, device=device, half=half)
        shape = graph.Shape(graph.input_ids)
        attention = GpuAttention(graph, arch, shape)
        backend = StockBackend(graph, arch, attention, StockDeltaRule(graph, arch, shape))
        x = graph.Gather(as_floats(decoder.embedding, half), graph.input_ids)  # [windows, length, width]
        x = initial_stream(graph, decoder, graph.to_float32(x) if half else x, attention.positions)
        for index in show_count(range(arch.depth), f"Writing {precision}", "layers"):
            x = decoder_layer(backend, decoder.layer(index), x)
        x = normalize(graph, arch, decoder.final_norm, graph.Gather(x, graph.positions))  # [scored, width]
        outputs = head_log_probs(graph, decoder.head(centred=half), x, graph.targets)
    graph.save(graph_path(folder, precision), outputs)


def reference_probe(decoder: Decoder, ids: list[int]) -> Probe:
    """Scores `ids` by the CPU's operators, which share no kernel and no attention with a GPU's graph."""
    window = EagerPass(decoder, [np.array(ids[:-1])])
    for index in range(decoder.arch.depth):
        window.advance(decoder.layer(index))
    return Probe(ids=ids, log_probs=window.log_probs()[np.arange(len(ids) - 1), ids[1:]].tolist())
