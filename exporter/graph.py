"""The decoder's forward pass as an ONNX graph for a CPU.

In: `input_ids` [windows, length], padded on the right; `positions` [scored], as indices into the
flattened `input_ids`; `targets` [scored], the token that follows each. Out: `log_probs` [scored].

When every window begins with the start token, the graph leaves position 0 out and uses the
constants that a `Trace` computed for it in fp32. An int8 graph is accurate only then.
"""

from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from .attention import Attention
from .builder import Builder, FileBuilder, Value
from .calibration import Calibration
from .decoder import Decoder
from .head import log_probs
from .layers import block, normalize
from .quantize import quantize_head, quantize_layer
from .trace import Trace

MLP_SLICE = 768  # In int8 each slice would need its own passes to scale, which cost what it saves.


def write_graph(
    decoder: Decoder, start_token: int, path: Path, calibration: Calibration | None = None
) -> None:
    """Writes the graph and its weights: in int8 if given a calibration, and otherwise in fp32."""
    shape, start = decoder.architecture, Trace(decoder, np.array([start_token]))
    with path.with_suffix(".data").open("wb") as data:
        g = FileBuilder(data)
        inputs = _Inputs(g, start_token)
        attention = Attention(g, shape, g.op("Shape", inputs.ids), inputs.offset)

        table = decoder.embedding
        if calibration and table.dtype == np.float32 and max(table.max(), -table.min()) < 6e4:
            table = table.astype(np.float16)  # Half the memory, for an error far below int8's.
        x = g.times(
            g.op("Cast", g.op("Gather", table, inputs.ids), to=ir.DataType.FLOAT), shape.embedding_gain
        )
        if decoder.position_embedding is not None:
            x = g.op("Add", x, g.op("Gather", decoder.position_embedding, attention.positions))
        x = g.op("Reshape", x, [-1, shape.width])

        for layer in map(decoder.layer, range(shape.depth)):
            past = start.advance(layer)
            if calibration:
                layer, past = quantize_layer(shape, layer, past, calibration.advance(layer, past))
            x = block(
                g,
                shape,
                layer,
                partial(attention, past=past),
                x,
                mlp_slice=None if calibration else MLP_SLICE,
            )

        norm, head = decoder.final_norm, decoder.head(centred=calibration is not None)
        if calibration:
            norm, head = quantize_head(norm, head, calibration.final())
        x = normalize(g, shape, norm, g.op("Gather", x, inputs.rows))
        computed = log_probs(g, head, x, g.op("Gather", inputs.targets, inputs.later))
        first = start.log_probs()[0]
        with np.errstate(invalid="ignore"):
            mean = np.exp(first, dtype=np.float64) @ first
            moments = np.array([0, mean, np.exp(first, dtype=np.float64) @ (first - mean) ** 2], np.float32)
        after_start = g.op("Gather", first, inputs.targets)
        with_moments = g.op("Add", g.op("Pad", g.op("Unsqueeze", after_start, [1]), [0, 0, 0, 2]), moments)
        plain = g.op("ScatterElements", after_start, inputs.later, computed.log_probs)
        signals = g.op("ScatterND", with_moments, g.op("Unsqueeze", inputs.later, [1]), computed.signals)
    g.save(path, plain, signals)


class _Inputs:
    """The graph's inputs, less position 0 if that is the start token in every window."""

    ids: Value  # the columns of input_ids that go through the layers
    offset: Value  # [1] if the first column was left out, else [0]
    later: Value  # which of the scored positions need the head
    rows: Value  # where those lie in the flattened `ids`

    def __init__(self, g: Builder, start_token: int) -> None:
        input_ids = g.input("input_ids", np.int64, "windows", "length")
        positions, self.targets = (g.input(name, np.int64, "scored") for name in ("positions", "targets"))
        length = g.op("Shape", input_ids, start=1)
        begins = g.op("Equal", g.op("Gather", input_ids, 0, axis=1), start_token)
        started = g.op("ReduceMin", g.op("Cast", begins, to=ir.DataType.INT64))
        self.offset = g.op("Min", started, g.op("Sub", length, 1))  # Attention needs one column left.
        self.ids = g.op("Slice", input_ids, self.offset, length, [1])

        is_later = g.op("GreaterOrEqual", g.op("Mod", positions, length), started)
        self.later = g.op("Squeeze", g.op("NonZero", is_later), [0])
        kept = g.op("Gather", positions, self.later)
        self.rows = g.op("Sub", kept, g.op("Mul", self.offset, g.op("Add", g.op("Div", kept, length), 1)))
