"""The back end that writes an int8 layer in fastppl's own operators, which `fastppl.kernels` implements.

Activations are [panels, channels, LANES]: each panel holds LANES tokens, one in each lane. The weights are
the very tensors that the stock graph has, so a bundle holds them once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..bundle import FUSED_DOMAIN, LANES
from ..decoder import Architecture, Array, Head, Layer, Linear, Norm, Rotary
from .attention import Past
from .builder import Builder, Operand, Value
from .head import TILE, Outputs

# Each group of this many of the MLP's hidden channels has its own step, so it is quantized in the cache.
_HIDDEN_GROUP = 512


class Quantized(NamedTuple):
    """Activations in int8, with a step for each token and each `group` of channels."""

    codes: Value
    steps: Value
    group: int


@dataclass
class FusedOperators:
    """Writes the nodes that the layers and the head have in common. A node gives up once `stop` is set."""

    g: Builder
    shape: Architecture
    stop: Value

    def node(self, kind: str, outputs: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Adds one of our operators. For some, the last of the `outputs` is the kernel's scratch memory."""
        return self.g.node(f"{FUSED_DOMAIN}.{kind}", outputs, self.stop, *operands, **attributes)

    def normalize(self, x: Value, norm: Norm, channels: int) -> Value:
        """Normalizes each group of as many channels as `norm` has gains."""
        operands, attributes = self._norm(norm, channels)
        return self.node("Normalize", 1, x, *operands, channels=channels, **attributes)[0]

    def quantize(
        self, x: Value, channels: int, norm: Norm | None = None, mix: Array | None = None
    ) -> Quantized:
        """Normalizes, mixes by a Hadamard matrix, and rounds to int8."""
        operands, attributes = self._norm(norm, channels)
        codes, steps, _ = self.node("Quantize", 3, x, *operands, mix=_mix_size(mix), **attributes)
        return Quantized(codes, steps, channels)

    def log_probs(self, x: Value, norm: Norm, head: Head, targets: Value, count: Value) -> Outputs:
        """Runs the final norm and the head. `targets` is in panels, of which `count` lanes are wanted."""
        (mixed,) = self.node("Rotate", 1, self.normalize(x, norm, self.shape.width), head.mix)
        codes, steps, group = self.quantize(mixed, self.shape.width)
        blocks = head.tiles(TILE)
        weights = [self.g.constant(array) for rows in blocks for array in _operands(head.tile(rows))]

        def figures(moments: int, *shape: int) -> Value:
            settings = {"input_group": group, "cap": float(head.cap or 0), "moments": moments}
            sums, _ = self.node("LogitSums", 2, codes, steps, targets, *weights, **settings)
            (panels,) = self.node("LogSoftmax", 1, sums, blocks=len(blocks), moments=moments)
            return self.g.op("Slice", from_panels(self.g, panels, *shape), [0], count, [0])

        return Outputs(figures(0), figures(1, 3))

    def _norm(self, norm: Norm | None, channels: int) -> tuple[list[Array], dict[str, Any]]:
        norm = norm or Norm(np.ones(channels), normalizes=False)
        bias = np.zeros(len(norm.gain)) if norm.bias is None else norm.bias
        kind = self.shape.norm if norm.normalizes else "none"
        operands = [norm.gain.astype(np.float32), bias.astype(np.float32)]
        return operands, {"norm": kind, "epsilon": float(self.shape.norm_epsilon)}


@dataclass
class FusedBackend(FusedOperators):
    """Implements `layers.Backend` for one layer."""

    positions: Value  # of each token in its window, in panels
    angles: Callable[[Rotary], list[Value]]  # It gives their cosines and sines, in panels.
    past: Past
    mean_key: Array
    mlp_slice: int | None = None

    def prepare(self, x: Value, norm: Norm | None, mix: Array | None = None) -> Quantized:
        return self.quantize(x, self.shape.width, norm, mix)

    def project(self, x: Quantized, linear: Linear, residual: Value | None = None) -> Value:
        operands: list[Operand] = [*_operands(linear)]
        if residual:
            operands.append(residual)
        return self.node("Linear", 1, x.codes, x.steps, *operands, input_group=x.group)[0]

    def normalize_heads(self, x: Value, norm: Norm, heads: int) -> Value:
        return self.normalize(x, norm, heads * self.shape.head_size)

    def attend(self, layer: Layer, query: Value, key: Value, value: Value) -> Quantized:
        shape = self.shape
        by_head = [
            array.reshape(shape.kv_heads, shape.head_size).astype(np.float32)
            for array in (self.past.key, self.past.value, self.mean_key)
        ]
        angles = self.angles(layer.rotary) if layer.rotary else []
        attended, _ = self.node(
            "Attention",
            2,
            query,
            key,
            value,
            self.positions,
            *by_head,
            *angles,
            heads=shape.heads,
            angles=len(layer.rotary.frequencies) if layer.rotary else 0,
            scale=float(shape.score_scale or shape.head_size**-0.5),
            cap=float(shape.score_cap or 0),
            window=layer.window or 0,
        )
        return self.quantize(attended, shape.heads * shape.head_size)

    def activate(self, x: Quantized, up: Linear, gate: Linear | None, mix: Array | None) -> Quantized:
        codes, steps, _ = self.node(
            "ActivatedLinear",
            3,
            *(x.codes, x.steps),
            *(_operands(gate) if gate else ()),
            *_operands(up),
            input_group=x.group,
            output_group=_HIDDEN_GROUP,
            activation=self.shape.activation,
            mix=_mix_size(mix),
        )
        return Quantized(codes, steps, _HIDDEN_GROUP)

    def add_normalized(self, stream: Value, x: Value, norm: Norm) -> Value:
        return self.g.op("Add", stream, self.normalize(x, norm, self.shape.width))


def to_panels(g: Builder, x: Value, channels: int) -> Value:
    """Turns [tokens, channels], of a whole number of panels, into [panels, channels, LANES]."""
    return g.op("Transpose", g.op("Reshape", x, [-1, LANES, channels]), perm=[0, 2, 1])


def from_panels(g: Builder, x: Value, *shape: int) -> Value:
    """Turns [panels, channels, LANES] into [tokens, *shape]."""
    return g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1]), [-1, *shape])


def _operands(linear: Linear) -> list[Array]:
    assert linear.scale is not None
    bias = np.zeros_like(linear.scale) if linear.bias is None else linear.bias
    return [linear.weight.T, linear.scale, bias]


def _mix_size(mix: Array | None) -> int:
    """A layer's mixes are Hadamard matrices, which their size alone tells."""
    return 1 if mix is None else len(mix)
