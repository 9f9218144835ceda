"""Linear attention by the gated delta rule in onnxruntime's own operators, in fp32 on every device.

`DeltaRule` has the formulas. Windows are padded on the right, which no real token's state has seen.

On a CPU, the operators GatedDeltaNet, CausalConvWithState and GatedRMSNorm take several times as long as
LinearAttention and the plain operators here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..decoder import UNIT_EPSILON, Architecture, Array, DeltaRule
from .builder import GraphBuilder, Operand, Value

# A window's states take megabytes, however short it is. So a CPU holds those of this many windows at a time.
_WINDOWS_AT_ONCE = 8


class StartState(NamedTuple):
    """What position 0 leaves behind in one layer, for each of the tokens that a window may start with."""

    projections: tuple[Array, ...]  # The query, key and value before the convolution: [starts, channels]
    state: Array  # [starts, value heads, key size, value size]

    @classmethod
    def of(cls, key: Array, value: Array, beta: Array, *projections: Array) -> "StartState":
        """Takes those tokens' rows [starts, ...] of each value that `StockDeltaRule` shows its `tap`."""
        starts, value_heads = beta.shape
        written = value.reshape(starts, value_heads, 1, -1) * beta[:, :, None, None]
        keys = np.repeat(key, value_heads // key.shape[1], axis=1)
        return cls(projections, keys[..., None] * written)


@dataclass(frozen=True)
class StockDeltaRule:
    """The delta rule over a batch. A call's operands and its result are [tokens, channels]."""

    graph: GraphBuilder
    arch: Architecture
    batch_shape: Value  # It holds the number of windows and their length.
    offset: Operand = None  # This is [1] if a `StartState` stands before each window, and else [0].
    starts: Operand = None  # This has each window's row of that `StartState`.

    def __call__(
        self,
        rule: DeltaRule,
        *operands: Value,
        start: StartState | None = None,
        tap: Callable[[list[Value]], None] = lambda _: None,
    ) -> Value:
        """Returns the normalized heads, from the query, key and value and the logits of decay and beta.

        `tap` sees the key, value and beta that update the state, and then the first three operands.
        """
        graph = self.graph
        window_shape = graph.Concat(self.batch_shape, [-1], axis=0)
        *projections, decay, beta = (graph.Reshape(x, window_shape) for x in operands)
        gate_operands = decay, rule.decay_bias, -rule.decay_rate, beta
        log_decay, beta = graph.node("com.microsoft.LinearAttentionGate", 2, *gate_operands)

        firsts = start.projections if start else (None,) * 3
        query, key, value = map(self._convolve, map(graph.widen, projections), rule.filters, firsts)
        query = self._unit_heads(query, rule.key_size)
        key = self._unit_heads(key, rule.key_size)
        tap([key, value, beta, *projections])

        inputs = [*(graph.Reshape(x, window_shape) for x in (query, key)), value, log_decay, beta]
        heads = self._recur_after(start, rule, inputs) if start else self._recur(rule, inputs, None)
        heads = graph.Reshape(heads, [-1, len(rule.norm.gain)])
        heads = graph.RMSNormalization(heads, rule.norm.gain, epsilon=float(self.arch.norm_epsilon))
        return graph.narrow(graph.Reshape(heads, [-1, rule.value_heads * len(rule.norm.gain)]))

    def _convolve(self, x: Value, filters: Array, first: Array | None) -> Value:
        """Returns SiLU of the causal convolution of x [windows, length, channels], after the row `first`."""
        graph = self.graph
        earlier = len(filters) - 1
        total = graph.Mul(x, filters[earlier])
        if earlier:
            before = np.zeros((1 if first is None else len(first), earlier, filters.shape[1]), np.float32)
            if first is None:
                padding = graph.Expand(before, graph.Concat(graph.Shape(x, end=1), [1, 1], axis=0))
            else:
                before[:, -1] = first
                padding = self._if_started(before, self.starts)
            padded = graph.Concat(padding, x, axis=1)
            for index in range(earlier):
                shifted = graph.Slice(padded, [index], [index - earlier], [1])
                total = graph.Add(total, graph.Mul(shifted, filters[index]))
        return graph.op("com.microsoft.QuickGelu", total, alpha=1.0)

    def _unit_heads(self, x: Value, size: int) -> Value:
        """Returns [windows, length, heads, size], with each head scaled to a length of 1."""
        x = self.graph.Reshape(x, [0, 0, -1, size])
        gain = np.full(size, size**-0.5, np.float32)
        return self.graph.RMSNormalization(x, gain, epsilon=UNIT_EPSILON / size)

    def _recur(self, rule: DeltaRule, inputs: Sequence[Value], state: Value | None) -> Value:
        query, key, value, log_decay, beta = inputs
        operands = query, key, value, state, log_decay, beta
        heads = {"q_num_heads": rule.key_heads, "kv_num_heads": rule.value_heads}
        return self.graph.node("com.microsoft.LinearAttention", 2, *operands, **heads)[0]

    def _recur_after(self, start: StartState, rule: DeltaRule, inputs: Sequence[Value]) -> Value:
        graph = self.graph

        def recur_group(group: Value) -> Value:
            first = graph.Mul(group, [_WINDOWS_AT_ONCE])
            end = graph.Add(first, _WINDOWS_AT_ONCE)
            parts = [graph.Slice(x, first, end, [0]) for x in inputs]
            starts = graph.Slice(self.starts, first, end)
            return self._recur(rule, parts, self._if_started(start.state, starts))

        windows = graph.Gather(self.batch_shape, 0)
        groups = graph.Div(graph.Add(windows, _WINDOWS_AT_ONCE - 1), _WINDOWS_AT_ONCE)
        return graph.concat_loop(groups, recur_group, axis=0)

    def _if_started(self, constant: Array, starts: Operand) -> Value:
        """Returns those rows of `constant` [starts, ...], or zeros if position 0 is not left out."""
        graph = self.graph
        return graph.Mul(graph.Gather(constant, starts), graph.to_float32(self.offset))
