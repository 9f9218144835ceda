"""Runs the model in fp32 during an export, a layer at a time, for the values that the export itself needs."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..decoder import Array, Decoder, Layer
from ..probe import log_softmax
from ..runtime import allowed_cpus
from .attention import CpuAttention, StartKV
from .builder import ScratchGraph, Value
from .delta_rule import StartState, StockDeltaRule
from .head import TILE
from .layers import decoder_layer
from .stock import StockBackend, normalize

Start = StartKV | StartState  # This is all that a layer's later tokens need of the start token.


class Activations(NamedTuple):
    """What one layer computed, with an array for each window."""

    first: Start  # It has a row for each window's first token.
    keys: tuple[Array, ...]  # [1, tokens, ...], as attention multiplies them
    linear_inputs: list[tuple[Array, ...]]  # [tokens, channels], into q, k and v; out; gate and up; and down


class EagerPass:
    """Windows on their way through the model, from position `start`. Only the residual stream is kept."""

    def __init__(self, decoder: Decoder, windows: list[Array], start: int = 0) -> None:
        self._decoder = decoder
        self._start = start
        self._streams = tuple(decoder.embed(ids, start) for ids in windows)

    def advance(self, layer: Layer, start: Start | None = None) -> Activations:
        """Runs the next layer. Windows that start at position 1 follow the first row of `start`."""
        graph = ScratchGraph()
        arch = self._decoder.arch
        x = graph.input("x", np.float32, "tokens", arch.width)
        batch = graph, arch, graph.Concat([1], graph.Shape(x, end=1), axis=0), [self._start], [0]
        attended: list[Value] = []  # The keys come first.
        taps: list[Value] = []
        backend = StockBackend(graph, arch, CpuAttention(*batch), StockDeltaRule(*batch), taps.append)
        stream = decoder_layer(backend.with_attention_options(start=start, tap=attended.extend), layer, x)
        first_rows = [graph.Gather(value, 0, axis=1) for value in attended]
        run = graph.compile(stream, attended[0], *taps, *first_rows)
        with ThreadPoolExecutor(allowed_cpus()) as pool:
            results = pool.map(lambda stream: run(x=stream), self._streams)
            self._streams, keys, *others = zip(*results, strict=True)
        rows = [np.concatenate(windows) for windows in others[len(taps) :]]
        first = StartState.of(*rows) if layer.delta_rule else StartKV(*rows)
        return Activations(first, keys, others[: len(taps)])

    def hidden_states(self) -> Array:
        """Returns the head's input [tokens, width], once every layer has run."""
        graph = ScratchGraph()
        x = graph.constant(np.concatenate(self._streams))
        return graph.compile(normalize(graph, self._decoder.arch, self._decoder.final_norm, x))()[0]

    def log_probs(self) -> Array:
        """Returns the log-probabilities [tokens, vocabulary], once every layer has run."""
        head = self._decoder.head()
        x = self.hidden_states().astype(np.float64)
        logits = np.hstack([x @ head.tile(rows).weight.T for rows in head.tiles(TILE)])
        with np.errstate(invalid="ignore"):
            logits = head.cap * np.tanh(logits / head.cap) if head.cap else logits
            return log_softmax(logits).astype(np.float32)
