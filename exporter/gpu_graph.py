"""The decoder's forward pass for a GPU. It has the inputs and output of graph.py, and no control flow.

In fp16 on CUDA the products and attention are in fp16. The residual stream, the norms and the softmax over
the vocabulary stay in fp32. On WebGPU only the stored matrices are in fp16.
"""

from pathlib import Path

import numpy as np

from .builder import FileBuilder
from .decoder import Decoder
from .gpu_attention import GpuAttention
from .head import log_probs
from .layers import block
from .progress import counted
from .stock import StockBackend, normalize


def write_gpu_graph(decoder: Decoder, path: Path, device: str, half: bool) -> None:
    shape = decoder.architecture
    with path.with_suffix(".data").open("wb") as data:
        g = FileBuilder(data, device, half)
        ids = g.input("input_ids", np.int64, "windows", "length")
        positions, targets = (g.input(name, np.int64, "scored") for name in ("positions", "targets"))
        attention = GpuAttention(g, shape, g.op("Shape", ids))

        x = g.times(g.embedded(decoder.embedding, ids), shape.embedding_gain)
        if decoder.position_embedding is not None:
            x = g.op("Add", x, g.op("Gather", decoder.position_embedding, attention.positions))
        x = g.op("Reshape", x, [-1, shape.width])
        for index in counted(range(shape.depth), f"Writing {path.stem}", "layers"):
            x = block(StockBackend(g, shape, attention), decoder.layer(index), x)

        x = normalize(g, shape, decoder.final_norm, g.op("Gather", x, positions))
        outputs = log_probs(g, decoder.head(centred=half), x, targets)
    g.save(path, *outputs)
