"""Gives a graph that returns logits the inputs and the output of ours."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..decoder import Array, Head, Linear
from ..graph.builder import FileBuilder, Value
from ..graph.head import log_probs, reduced
from .exported_graph import in_graph


class Grafted(NamedTuple):
    whole_logits: bool
    matmul_weights: int


def graft(model: ir.Model, logits: Value, vocabulary: int, device: str, path: Path) -> Grafted:
    """Takes `model` apart."""
    graph, found = model.graph, _find_head(logits, vocabulary)
    last = found[0] if found else logits
    graph.outputs.clear()
    graph.outputs.append(last)
    RemoveUnusedNodesPass()(model)
    graph.outputs.clear()
    products = (_constant(node.inputs[1]) for node in graph.all_nodes() if node.op_type in ("MatMul", "Gemm"))
    weights = sum(each.size for each in products if each is not None)

    with path.with_suffix(".data").open("wb") as data:
        g = FileBuilder(data, device, opsets=graph.opset_imports)
        ids = g.input("input_ids", np.int64, "windows", "length")
        positions, targets = (g.input(name, np.int64, "scored") for name in ("positions", "targets"))
        for wanted in graph.inputs:
            if wanted.uses() and not wanted.is_initializer():
                wanted.replace_all_uses_with(in_graph(g, wanted, ids))
        for each in list(graph.initializers.values()) + [
            x for sub in graph.subgraphs() for x in sub.initializers.values()
        ]:
            if each.const_value is not None and not each.is_graph_output():
                each.replace_all_uses_with(g.constant(np.asarray(each.const_value.numpy())))
        for node in list(graph):
            graph.remove(node)
            _inline_attributes(node)
            g.adopt(node)
        x = g.op("Gather", g.op("Flatten", last, axis=-1), positions)
        if found:
            weights += vocabulary * found[1].tile(slice(0, 1)).weight.size
        outputs = (
            log_probs(g, found[1], x, targets) if found else reduced(g, [x], vocabulary, vocabulary, targets)
        )
    g.save(path, *outputs)
    return Grafted(not found, max(weights, 1))


def _find_head(logits: Value, vocabulary: int) -> tuple[Value, Head] | None:
    """The head's input and the head, if the logits are exactly one product with weights, plus a bias."""
    node, bias = logits.producer(), None
    if node and node.op_type == "Cast" and node.inputs[0]:  # To the fp32 that they already are.
        node = node.inputs[0].producer()
    if node and node.op_type == "Add":
        for product, other in (node.inputs, node.inputs[::-1]):
            if product and (bias := _constant(other)) is not None and bias.shape == (vocabulary,):
                node = product.producer()
                break
        else:
            return None
    if not node or (node.domain, node.op_type) != ("", "MatMul") or not node.inputs[0]:
        return None
    if (weight := _constant(node.inputs[1])) is None or weight.shape[1:] != (vocabulary,):
        return None
    linear = Linear(weight.T, bias)
    return node.inputs[0], Head(vocabulary, linear.rows)


def _constant(value: Value | None) -> Array | None:
    """Tied embeddings reach the head through a Transpose."""
    if value is None or (node := value.producer()) is None:
        return None if value is None or value.const_value is None else value.const_value.numpy()
    if node.op_type not in ("Identity", "Transpose") or (inner := _constant(node.inputs[0])) is None:
        return None
    return inner if node.op_type == "Identity" else inner.transpose(node.attributes.get_ints("perm"))


def _inline_attributes(node: ir.Node) -> None:
    """optimum moves large constants into its data file, which the bundle does not keep."""
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and isinstance(attribute.value, ir.ExternalTensor):
            node.attributes[name] = ir.AttrTensor(name, ir.Tensor(attribute.value.numpy().copy()))
        elif attribute.type == ir.AttributeType.GRAPH:
            attribute.value.initializers.clear()
            for inner in attribute.value:
                _inline_attributes(inner)
