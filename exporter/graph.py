"""The decoder's forward pass as an ONNX graph.

In: `input_ids` [windows, length], padded on the right; `positions` [scored], as indices into the
flattened `input_ids`; `targets` [scored], the token that follows each. Out: `log_probs` [scored].

When every window begins with the start token, the graph leaves position 0 out and uses the
constants that `Start` computed for it.
"""

from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from .attention import Attention
from .builder import FileBuilder
from .decoder import Decoder
from .head import log_probs, output_tile
from .layers import block, normalize, project
from .start import Start

_INT64, _FLOAT = ir.DataType.INT64, ir.DataType.FLOAT


def write_graph(decoder: Decoder, start_token: int, path: Path) -> None:
    shape, start = decoder.architecture, Start(decoder, start_token)
    with path.with_suffix(".data").open("wb") as data:
        g = FileBuilder(data)
        input_ids = g.input("input_ids", np.int64, "windows", "length")
        positions, targets = (g.input(name, np.int64, "scored") for name in ("positions", "targets"))

        length = g.op("Shape", input_ids, start=1)
        begins = g.op("Equal", g.op("Gather", input_ids, 0, axis=1), start_token)
        started = g.op("ReduceMin", g.op("Cast", begins, to=_INT64))
        offset = g.op("Min", started, g.op("Sub", length, 1))  # Attention needs one column left.
        ids = g.op("Slice", input_ids, offset, length, [1])
        attention = Attention(g, shape, g.op("Shape", ids), offset)

        x = g.op("Cast", g.op("Gather", decoder.embedding, ids), to=_FLOAT)
        if decoder.position_embedding is not None:
            x = g.op("Add", x, g.op("Gather", decoder.position_embedding, attention.positions))
        x = g.op("Reshape", x, [-1, shape.width])
        for index in range(shape.depth):
            layer = decoder.layer(index)
            x = block(g, shape, layer, partial(attention, past=start.advance(layer)), x)

        later = g.op(
            "Squeeze", g.op("NonZero", g.op("GreaterOrEqual", g.op("Mod", positions, length), started)), [0]
        )
        rows = g.op("Gather", positions, later)
        rows = g.op("Sub", rows, g.op("Mul", offset, g.op("Add", g.op("Div", rows, length), 1)))
        x = normalize(g, shape, decoder.final_norm, g.op("Gather", x, rows))
        computed = log_probs(
            g, shape, lambda tile: project(g, output_tile(decoder, tile), x), g.op("Gather", targets, later)
        )
        g.output(
            "log_probs",
            g.op("ScatterElements", g.op("Gather", start.log_probs(), targets), later, computed),
            "scored",
        )
    g.save(path)
