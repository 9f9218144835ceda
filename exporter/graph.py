"""The decoder's forward pass as an ONNX graph.

In: `input_ids` [windows, length], padded on the right; `positions` [scored], as indices into the
flattened `input_ids`; `targets` [scored], the token that follows each. Out: `log_probs` [scored].
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from .attention import Attention
from .builder import Builder, Value
from .decoder import Activation, Architecture, Decoder, Layer, Linear, Norm
from .head import log_probs


def write_graph(decoder: Decoder, path: Path) -> None:
    shape = decoder.architecture
    with path.with_suffix(".data").open("wb") as data:
        g = Builder(data)
        input_ids = g.input("input_ids", np.int64, "windows", "length")
        positions, targets = g.input("positions", np.int64, "scored"), g.input("targets", np.int64, "scored")
        attention = Attention(g, shape, input_ids)

        x = g.op("Cast", g.op("Gather", decoder.embedding, input_ids), to=ir.DataType.FLOAT)
        if decoder.position_embedding is not None:
            x = g.op("Add", x, g.op("Gather", decoder.position_embedding, attention.positions))
        x = g.op("Reshape", x, [-1, shape.width])
        for index in range(shape.depth):
            x = _layer(g, shape, decoder.layer(index), attention, x)
        x = _norm(g, shape, decoder.final_norm, g.op("Gather", x, positions))

        def logits(rows: slice) -> Value:
            return _linear(g, Linear(decoder.output_embedding[rows].astype(np.float32)), x)

        g.output("log_probs", log_probs(g, logits, shape.vocabulary, targets), "scored")
    g.save(path)


def _layer(g: Builder, shape: Architecture, layer: Layer, attention: Attention, x: Value) -> Value:
    h = _norm(g, shape, layer.attention_norm, x)
    mixed = attention(*(_linear(g, each, h) for each in (layer.query, layer.key, layer.value)))
    attended = g.op("Add", x, _linear(g, layer.attention_out, mixed))

    h = _norm(g, shape, layer.mlp_norm, x if shape.parallel_residual else attended)
    inner = _activate(g, shape.activation, _linear(g, layer.gate or layer.up, h))
    if layer.gate:
        inner = g.op("Mul", inner, _linear(g, layer.up, h))
    return g.op("Add", attended, _linear(g, layer.down, inner))


def _linear(g: Builder, linear: Linear, x: Value) -> Value:
    transposed = not linear.weight.T.flags.c_contiguous  # Written as it lies; onnxruntime repacks it anyway.
    return g.op(
        "Gemm", x, linear.weight if transposed else linear.weight.T, linear.bias, transB=int(transposed)
    )


def _norm(g: Builder, shape: Architecture, norm: Norm, x: Value) -> Value:
    if shape.norm == "rms":
        return g.op("RMSNormalization", x, norm.gain, epsilon=float(shape.norm_epsilon))
    return g.op("LayerNormalization", x, norm.gain, norm.bias, epsilon=float(shape.norm_epsilon))


def _activate(g: Builder, activation: Activation, x: Value) -> Value:
    match activation:
        case "gelu":
            return g.op("Gelu", x)
        case "gelu_tanh":
            return g.op("Gelu", x, approximate="tanh")
        case "relu":
            return g.op("Relu", x)
        case "silu":
            return g.op("com.microsoft.QuickGelu", x, alpha=1.0)
