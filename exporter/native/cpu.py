"""The decoder's forward pass as ONNX graphs for a CPU.

In: `input_ids` [windows, length], padded on the right; `positions` [scored], as indices into the
flattened `input_ids`; `targets` [scored], the token that follows each. Out: `log_probs` [scored].

When every window begins with the start token, the graph leaves position 0 out and uses the
constants that a `Trace` computed for it in fp32. The stock int8 graph is accurate only then,
and the fused one runs only then.

One short window's pass through the model in fp32, made at export a layer at a time.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..bundle import LANES, STOP_INPUT, fused_path
from ..decoder import Array, Decoder, Head, Layer, Norm, Rotary
from ..graph.attention import Attention, Past, Turns
from ..graph.builder import Builder, FileBuilder, ScratchBuilder, Value
from ..graph.fused import FusedBackend, FusedOperators, from_panels, to_panels
from ..graph.head import TILE, Outputs, log_probs
from ..graph.layers import block
from ..graph.stock import StockBackend, normalize
from ..int8.calibration import Calibration
from ..int8.quantize import quantize_head, quantize_layer
from ..progress import counted, show_elapsed

MLP_SLICE = 768  # In stock int8 each slice would need its own passes to scale, which cost what it saves.


def write_graph(
    decoder: Decoder, start_token: int, path: Path, calibration: Calibration | None = None
) -> None:
    """Writes a graph and its weights in fp32, or, given a calibration, the stock and fused graphs in int8."""
    shape = decoder.architecture
    start = Trace(decoder, np.array([start_token]))
    table = decoder.embedding
    if calibration and table.dtype == np.float32 and max(table.max(), -table.min()) < 6e4:
        table = table.astype(np.float16)  # Half the memory, for an error far below int8's.
    with path.with_suffix(".data").open("wb") as data:
        g = FileBuilder(data, shares_weights=calibration is not None)
        inputs = _Inputs(g, decoder, table, start_token)
        stock = _StockPass(g, decoder, inputs, None if calibration else MLP_SLICE)
        fused = _FusedPass(g, decoder, inputs) if calibration else None

        activity = "Calibrating int8" if calibration else "Writing fp32"
        for index in counted(range(shape.depth), activity, "layers"):
            layer = decoder.layer(index)
            past = start.advance(layer)
            if calibration and fused:
                statistics = calibration.advance(layer, past)
                layer, past = quantize_layer(shape, layer, past, statistics)
                fused.advance(layer, past, statistics.mean_key)
            stock.advance(layer, past)

        norm = decoder.final_norm
        head = decoder.head(centred=calibration is not None)
        if calibration:
            norm, head = quantize_head(norm, head, calibration.final())
        with show_elapsed("Writing the head"):
            first = start.log_probs()[0]
            outputs = {path: inputs.with_first(first, stock.finish(norm, head))}
            if fused:
                outputs[fused_path(path)] = inputs.with_first(first, fused.finish(norm, head))
            for place, values in outputs.items():
                g.save(place, *values)


class _Inputs:
    """The graph's inputs, and which of the scored positions go through the model."""

    def __init__(self, g: Builder, decoder: Decoder, table: Array, start_token: int) -> None:
        self._g = g
        self._decoder = decoder
        self._table = g.constant(table)
        self.input_ids = g.input("input_ids", np.int64, "windows", "length")
        positions = g.input("positions", np.int64, "scored")
        self._targets = g.input("targets", np.int64, "scored")
        self.length = g.op("Shape", self.input_ids, start=1)
        begins = g.op("Equal", g.op("Gather", self.input_ids, 0, axis=1), start_token)
        self.started = g.op("ReduceMin", g.op("Cast", begins, to=ir.DataType.INT64))  # [1] or [0]

        is_later = g.op("GreaterOrEqual", g.op("Mod", positions, self.length), self.started)
        self._later = g.op("Squeeze", g.op("NonZero", is_later), [0])
        self.later_positions = g.op("Gather", positions, self._later)
        self.later_targets = g.op("Gather", self._targets, self._later)

    def embed(self, ids: Value, positions: Value) -> Value:
        """Returns the residual stream [tokens, width]. `positions` is along the last axis of `ids`."""
        g = self._g
        shape = self._decoder.architecture
        x = g.op("Cast", g.op("Gather", self._table, ids), to=ir.DataType.FLOAT)
        x = g.times(x, shape.embedding_gain)
        if self._decoder.position_embedding is not None:
            x = g.op("Add", x, g.op("Gather", self._decoder.position_embedding, positions))
        return g.op("Reshape", x, [-1, shape.width])

    def with_first(self, first: Array, later: Outputs) -> Outputs:
        """Joins the figures of the later positions with those of `first`, the start token's log p."""
        g = self._g
        with np.errstate(invalid="ignore"):
            mean = np.exp(first, dtype=np.float64) @ first
            moments = np.array([0, mean, np.exp(first, dtype=np.float64) @ (first - mean) ** 2], np.float32)
        after_start = g.op("Gather", first, self._targets)
        with_moments = g.op("Add", g.op("Pad", g.op("Unsqueeze", after_start, [1]), [0, 0, 0, 2]), moments)
        return Outputs(
            g.op("ScatterElements", after_start, self._later, later.log_probs),
            g.op("ScatterND", with_moments, g.op("Unsqueeze", self._later, [1]), later.signals),
        )


class _StockPass:
    """The pass in onnxruntime's own operators, over padded windows."""

    def __init__(self, g: Builder, decoder: Decoder, inputs: _Inputs, mlp_slice: int | None) -> None:
        self._g = g
        self._shape = decoder.architecture
        self._inputs = inputs
        self._mlp_slice = mlp_slice
        # This is [1] if the first column is left out, and else [0]. Attention needs one column left.
        self._offset = g.op("Min", inputs.started, g.op("Sub", inputs.length, 1))
        ids = g.op("Slice", inputs.input_ids, self._offset, inputs.length, [1])
        self._attention = Attention(g, self._shape, g.op("Shape", ids), self._offset)
        self._x = inputs.embed(ids, self._attention.positions)

    def advance(self, layer: Layer, past: Past) -> None:
        attend = partial(self._attention, past=past)
        self._x = block(StockBackend(self._g, self._shape, attend, mlp_slice=self._mlp_slice), layer, self._x)

    def finish(self, norm: Norm, head: Head) -> Outputs:
        g = self._g
        positions = self._inputs.later_positions
        windows_begun = g.op("Add", g.op("Div", positions, self._inputs.length), 1)
        rows = g.op("Sub", positions, g.op("Mul", self._offset, windows_begun))
        x = normalize(g, self._shape, norm, g.op("Gather", self._x, rows))
        return log_probs(g, head, x, self._inputs.later_targets)


class _FusedPass:
    """The pass in our own operators. Windows lie end to end, each from position 1 to its last scored one."""

    def __init__(self, g: Builder, decoder: Decoder, inputs: _Inputs) -> None:
        self._g = g
        self._inputs = inputs
        shape = decoder.architecture
        self._operators = FusedOperators(g, shape, g.input(STOP_INPUT, np.int32, 1, 1, 1))

        # This pass cannot compute position 0. ONNX has no assertion, so if a window begins with any token but
        # the start token, this index is out of range and the run fails.
        zero = g.op("Gather", [0], g.op("Sub", 1, inputs.started))

        # `last` is [windows, 1], the last column that each window scores.
        zeros = g.op("Expand", zero, g.op("Shape", inputs.input_ids, end=1))
        windows = g.op("Div", inputs.later_positions, inputs.length)
        columns = g.op("Mod", inputs.later_positions, inputs.length)
        last = g.op("Unsqueeze", g.op("ScatterElements", zeros, windows, columns, reduction="max"), [1])

        # `is_needed` and `_lanes` are [windows * length]: whether each token takes a lane, and which.
        column = g.op("Range", 0, g.op("Squeeze", inputs.length), 1)
        is_needed = g.op("And", g.op("Greater", column, 0), g.op("LessOrEqual", column, last))
        is_needed = g.op("Reshape", is_needed, [-1])
        self._lanes = g.op("Sub", g.op("CumSum", g.op("Cast", is_needed, to=ir.DataType.INT64), 0), 1)

        # These are [lanes]. The lanes that fill the last panel take the batch's first token, at position 0.
        tokens = self._filled(g.op("Squeeze", g.op("NonZero", is_needed), [0]))
        positions = g.op("Mod", tokens, inputs.length)
        ids = g.op("Gather", g.op("Reshape", inputs.input_ids, [-1]), tokens)

        self._x = to_panels(g, inputs.embed(ids, positions), shape.width)
        self._positions = self._int32_panels(positions)
        self._turns = Turns(g, shape, positions, inputs.length)
        self._angles = cache(self._angle_panels)

    def advance(self, layer: Layer, past: Past, mean_key: Array) -> None:
        backend = FusedBackend(
            **vars(self._operators),
            positions=self._positions,
            angles=self._angles,
            past=past,
            mean_key=mean_key,
        )
        self._x = block(backend, layer, self._x)

    def finish(self, norm: Norm, head: Head) -> Outputs:
        g = self._g
        width = self._operators.shape.width
        lanes = self._filled(g.op("Gather", self._lanes, self._inputs.later_positions))
        x = to_panels(g, g.op("Gather", from_panels(g, self._x, width), lanes), width)
        targets = self._int32_panels(self._filled(self._inputs.later_targets))
        return self._operators.log_probs(x, norm, head, targets, g.op("Shape", self._inputs.later_targets))

    def _filled(self, indices: Value) -> Value:
        """Pads with zeros to a whole number of panels, and to one at least."""
        g = self._g
        count = g.op("Shape", indices)
        panels = g.op("Max", g.op("Div", g.op("Add", count, LANES - 1), LANES), 1)
        return g.op(
            "Pad", indices, g.op("Concat", [0], g.op("Sub", g.op("Mul", panels, LANES), count), axis=0)
        )

    def _int32_panels(self, numbers: Value) -> Value:
        return self._g.op("Reshape", self._g.op("Cast", numbers, to=ir.DataType.INT32), [-1, 1, LANES])

    def _angle_panels(self, rotary: Rotary) -> list[Value]:
        return [
            to_panels(self._g, table, len(rotary.frequencies)) for table in self._turns.cos_and_sin(rotary)
        ]


class Trace:
    """Give `advance` each layer in turn; then ask for `log_probs`."""

    def __init__(self, decoder: Decoder, ids: Array) -> None:
        self._decoder = decoder
        self._x = decoder.embed(ids, start=0)

    def advance(self, layer: Layer) -> Past:
        g, shape = ScratchBuilder(), self._decoder.architecture
        seen: list[Value] = []
        attend = partial(Attention(g, shape, [1, len(self._x)], [0]), past=None, tap=seen.extend)
        after = block(StockBackend(g, shape, attend), layer, g.constant(self._x))
        self._x, key, value = g.compile(after, *seen)()
        return Past(key[0, :1], value[0, :1])

    def log_probs(self) -> Array:
        """[tokens, vocabulary]"""
        g, decoder, head = ScratchBuilder(), self._decoder, self._decoder.head()
        (x,) = g.compile(normalize(g, decoder.architecture, decoder.final_norm, g.constant(self._x)))()
        logits = np.hstack([x.astype(np.float64) @ head.tile(rows).weight.T for rows in head.tiles(TILE)])
        with np.errstate(invalid="ignore"):
            logits = head.cap * np.tanh(logits / head.cap) if head.cap else logits
            logits -= logits.max(axis=1, keepdims=True)
            return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), np.float32)
