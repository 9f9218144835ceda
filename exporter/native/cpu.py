"""The decoder's forward pass as ONNX graphs for a CPU.

A graph has constants for position 0, which were computed in fp32 for each of a few first tokens: the start
token, and in int8 also those that begin a conversation. When every window begins with one of them, the graph
leaves position 0 out. The stock int8 graph is accurate only then, and the fused one runs only then.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..bundle import LANES, STOP_INPUT, graph_path, weights_path
from ..decoder import Array, Decoder, Head, Layer, Norm, Rotary
from ..graph.attention import CpuAttention, query_factors, rotary_tables
from ..graph.builder import BundleGraph, Outputs, Value
from ..graph.delta_rule import StartState, StockDeltaRule
from ..graph.eager import EagerPass, Start
from ..graph.fused import FusedBackend, from_panels, to_panels
from ..graph.head import head_log_probs
from ..graph.layers import decoder_layer
from ..graph.stock import StockBackend, initial_stream, normalize
from ..int8.calibration import LayerStatistics, Statistics, calibration_windows
from ..int8.quantize import quantize_head, quantize_layer
from ..progress import show_count, show_elapsed
from ..tokenizer.codec import Tokenizer

_MLP_SLICE = 768  # This is for fp32. In stock int8 each slice needs passes to scale it, which eat the gain.


def write_cpu_fp32(decoder: Decoder, start_token: int, folder: Path) -> None:
    """Writes the fp32 graph and its weights."""
    start = EagerPass(decoder, [np.array([start_token])])
    with weights_path(folder, "fp32").open("wb") as data:
        graph = BundleGraph(data)
        batch = _Batch(graph, decoder, [start_token])
        stock = _StockPass(batch, _MLP_SLICE)
        for index in show_count(range(decoder.arch.depth), "Writing fp32", "layers"):
            layer = decoder.layer(index)
            stock.advance(layer, start.advance(layer).first)
        with show_elapsed("Writing the head"):
            later = stock.finish(decoder.final_norm, decoder.head())
            graph.save(graph_path(folder, "fp32"), batch.all_outputs(start.log_probs(), later))


def write_cpu_int8(decoder: Decoder, first_tokens: list[int], tokenizer: Tokenizer, folder: Path) -> None:
    """Calibrates and quantizes the model. Writes the stock and the fused graph, and their shared weights."""
    start = EagerPass(decoder, [np.array([token]) for token in first_tokens])
    # Position 0 is the start token's, which is never quantized.
    calibration = EagerPass(decoder, calibration_windows(tokenizer, decoder.arch), start=1)
    table = decoder.embedding
    if table.dtype == np.float32 and max(table.max(), -table.min()) < 6e4:
        table = table.astype(np.float16)  # This halves its memory, for an error far below int8's.
    with weights_path(folder, "int8").open("wb") as data:
        graph = BundleGraph(data, shares_weights=True)
        batch = _Batch(graph, replace(decoder, embedding=table), first_tokens)
        stock = _StockPass(batch, mlp_slice=None)
        fused = _FusedPass(batch)
        for index in show_count(range(decoder.arch.depth), "Calibrating int8", "layers"):
            layer = decoder.layer(index)
            first = start.advance(layer).first
            statistics = LayerStatistics.of(calibration.advance(layer, first))
            layer, first = quantize_layer(decoder.arch, layer, first, statistics)
            fused.advance(layer, first, statistics.mean_key)
            stock.advance(layer, first)
        head_input = Statistics.of(calibration.hidden_states())
        norm, head = quantize_head(decoder.final_norm, decoder.head(centred=True), head_input)
        with show_elapsed("Writing the head"):
            after_start = start.log_probs()
            stock_outputs = batch.all_outputs(after_start, stock.finish(norm, head))
            fused_outputs = batch.all_outputs(after_start, fused.finish(norm, head))
            graph.save(graph_path(folder, "int8"), stock_outputs)
            graph.save(graph_path(folder, "int8", fused=True), fused_outputs)


class _Batch:
    """The graph's inputs, and which of the scored positions go through the model: the `later` ones."""

    def __init__(self, graph: BundleGraph, decoder: Decoder, first_tokens: list[int]) -> None:
        self.graph = graph
        self.decoder = decoder
        self._embedding = graph.constant(decoder.embedding)
        self.length = graph.Shape(graph.input_ids, start=1)
        self.has_several_starts = len(first_tokens) > 1
        is_token = graph.Equal(graph.Gather(graph.input_ids, [0], axis=1), first_tokens)
        matches = graph.Cast(is_token, to=ir.DataType.INT64)  # [windows, first tokens]
        self.all_started = graph.ReduceMin(graph.ReduceMax(matches, [1], keepdims=0))  # It is [1] or [0].
        # For each window, this is the index of its first token among `first_tokens`.
        self.starts = graph.ReduceMax(graph.Mul(matches, list(range(len(first_tokens)))), [1], keepdims=0)
        is_later = graph.GreaterOrEqual(graph.Mod(graph.positions, self.length), self.all_started)
        self._later = graph.Squeeze(graph.NonZero(is_later), [0])
        self.later_positions = graph.Gather(graph.positions, self._later)
        self.later_targets = graph.Gather(graph.targets, self._later)

    def embed(self, ids: Value, positions: Value) -> Value:
        """Returns the residual stream [tokens, width]. `positions` is along the last axis of `ids`."""
        embedded = self.graph.to_float32(self.graph.Gather(self._embedding, ids))
        return initial_stream(self.graph, self.decoder, embedded, positions)

    def all_outputs(self, log_p: Array, later: Outputs) -> Outputs:
        """Joins the later positions' outputs with those of position 0, from `log_p` [starts, vocabulary]."""
        graph = self.graph
        with np.errstate(invalid="ignore"):
            p = np.exp(log_p, dtype=np.float64)
            mean = (p * log_p).sum(axis=1)
            variance = (p * (log_p - mean[:, None]) ** 2).sum(axis=1)
        starts = graph.Gather(self.starts, graph.Div(graph.positions, self.length))  # [scored]
        moments = graph.Gather(
            np.stack([np.zeros_like(mean), mean, variance], axis=1).astype(np.float32), starts
        )
        log_probs = graph.Gather(log_p.ravel(), graph.Add(graph.Mul(starts, log_p.shape[1]), graph.targets))
        signals = graph.Add(graph.Pad(graph.Unsqueeze(log_probs, [1]), [0, 0, 0, 2]), moments)
        return Outputs(
            graph.ScatterElements(log_probs, self._later, later.log_probs),
            graph.ScatterND(signals, graph.Unsqueeze(self._later, [1]), later.signals),
        )


class _StockPass:
    """The pass in onnxruntime's own operators, over padded windows."""

    def __init__(self, batch: _Batch, mlp_slice: int | None) -> None:
        graph = batch.graph
        self._batch = batch
        # This is [1] if the first column is left out, and else [0]. Attention needs one column left.
        self._offset = graph.Min(batch.all_started, graph.Sub(batch.length, 1))
        ids = graph.Slice(graph.input_ids, self._offset, batch.length, [1])
        arch = batch.decoder.arch
        shape = graph.Shape(ids)
        attention = CpuAttention(graph, arch, shape, self._offset, batch.starts)
        delta_rule = StockDeltaRule(graph, arch, shape, self._offset, batch.starts)
        self._backend = StockBackend(graph, arch, attention, delta_rule, mlp_slice=mlp_slice)
        self._x = batch.embed(ids, attention.positions)

    def advance(self, layer: Layer, start: Start) -> None:
        self._x = decoder_layer(self._backend.with_attention_options(start=start), layer, self._x)

    def finish(self, norm: Norm, head: Head) -> Outputs:
        batch = self._batch
        graph = batch.graph
        windows_begun = graph.Add(graph.Div(batch.later_positions, batch.length), 1)
        rows = graph.Sub(batch.later_positions, graph.Mul(self._offset, windows_begun))
        x = normalize(graph, batch.decoder.arch, norm, graph.Gather(self._x, rows))
        return head_log_probs(graph, head, x, batch.later_targets)


class _FusedPass:
    """The pass in our own operators. Windows lie end to end, each from position 1 to its last scored one."""

    def __init__(self, batch: _Batch) -> None:
        graph = batch.graph
        arch = batch.decoder.arch
        self._batch = batch

        # This pass cannot compute position 0. ONNX has no assertion, so if a window begins with a token that
        # is not built in, this index is out of range and the run fails.
        zero = graph.Gather([0], graph.Sub(1, batch.all_started))

        # `last` is [windows, 1], the last column that each window scores.
        zeros = graph.Expand(zero, graph.Shape(graph.input_ids, end=1))
        windows = graph.Div(batch.later_positions, batch.length)
        columns = graph.Mod(batch.later_positions, batch.length)
        last = graph.Unsqueeze(graph.ScatterElements(zeros, windows, columns, reduction="max"), [1])

        # `is_needed` and `_lanes` are [windows * length]: whether each token takes a lane, and which.
        column = graph.Range(0, graph.Squeeze(batch.length), 1)
        is_needed = graph.Reshape(graph.And(graph.Greater(column, 0), graph.LessOrEqual(column, last)), [-1])
        self._lanes = graph.Sub(graph.CumSum(graph.Cast(is_needed, to=ir.DataType.INT64), 0), 1)

        # These are [lanes]. The lanes that fill the last panel take the batch's first token, at position 0.
        tokens = self._padded(graph.Squeeze(graph.NonZero(is_needed), [0]))
        positions = graph.Mod(tokens, batch.length)
        ids = graph.Gather(graph.Reshape(graph.input_ids, [-1]), tokens)

        @cache
        def tables_in_panels(rotary: Rotary) -> list[Value]:
            tables = rotary_tables(graph, arch, rotary, positions, batch.length)
            return [to_panels(graph, table, len(rotary.frequencies)) for table in tables]

        self._x = to_panels(graph, batch.embed(ids, positions), arch.width)
        stop = graph.input(STOP_INPUT, np.int32, 1, 1, 1)
        factors = None
        if arch.query_growth:
            factors = to_panels(graph, query_factors(graph, arch.query_growth, positions), 1)
        lane_positions = self._int32_panels(positions)
        if batch.has_several_starts:
            starts = graph.Gather(batch.starts, graph.Div(tokens, batch.length))
            lane_positions = graph.Concat(lane_positions, self._int32_panels(starts), axis=1)
        self._backend = FusedBackend(graph, arch, stop, lane_positions, tables_in_panels, factors)

    def advance(self, layer: Layer, start: Start, mean_key: Array) -> None:
        if isinstance(start, StartState):
            constants = *start.projections, np.concatenate(start.state)
        else:
            constants = *start, mean_key
        self._x = decoder_layer(replace(self._backend, attention_constants=constants), layer, self._x)

    def finish(self, norm: Norm, head: Head) -> Outputs:
        batch = self._batch
        graph = batch.graph
        width = batch.decoder.arch.width
        lanes = self._padded(graph.Gather(self._lanes, batch.later_positions))
        x = to_panels(graph, graph.Gather(from_panels(graph, self._x, width), lanes), width)
        targets = self._int32_panels(self._padded(batch.later_targets))
        return self._backend.log_probs(x, norm, head, targets, graph.Shape(batch.later_targets))

    def _padded(self, indices: Value) -> Value:
        """Pads with zeros to a whole number of panels, and to one at least."""
        graph = self._batch.graph
        count = graph.Shape(indices)
        panels = graph.Max(graph.Div(graph.Add(count, LANES - 1), LANES), 1)
        return graph.Pad(indices, graph.Concat([0], graph.Sub(graph.Mul(panels, LANES), count), axis=0))

    def _int32_panels(self, numbers: Value) -> Value:
        graph = self._batch.graph
        return graph.Reshape(graph.Cast(numbers, to=ir.DataType.INT32), [-1, 1, LANES])
