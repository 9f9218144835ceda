"""Gives a graph that returns logits the inputs and the outputs of a bundle's graph."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..bundle import graph_path, weights_path
from ..decoder import Array, Head, Linear
from ..graph.builder import BundleGraph, Value
from ..graph.head import head_log_probs, tiled_log_probs
from .exported_graph import ExportedGraph, derive_input


def replace_head(exported: ExportedGraph, device: str, folder: Path) -> tuple[bool, int]:
    """Takes `exported` apart, and writes it with our tiled head, or with a log-softmax of its own logits.

    Returns whether it keeps those whole logits, and the number of weights in its matrix products.
    """
    vocabulary = exported.vocabulary
    last, head = _find_head(exported.logits, vocabulary) or (exported.logits, None)
    body = exported.model.graph
    body.outputs.clear()
    body.outputs.append(last)
    RemoveUnusedNodesPass()(exported.model)
    body.outputs.clear()
    factors = (_constant(node.inputs[1]) for node in body.all_nodes() if node.op_type in ("MatMul", "Gemm"))
    matmul_weights = sum(weight.size for weight in factors if weight is not None)

    with weights_path(folder, "fp32").open("wb") as data:
        graph = BundleGraph(data, device=device, opsets=body.opset_imports)
        _move_into(graph, body)
        x = graph.Gather(graph.Flatten(last, axis=-1), graph.positions)  # [scored, width or vocabulary]
        if head:
            matmul_weights += head.weight.size
            outputs = head_log_probs(graph, Head(vocabulary, head.rows), x, graph.targets)
        else:
            outputs = tiled_log_probs(graph, [x], vocabulary, vocabulary, graph.targets)
    graph.save(graph_path(folder, "fp32"), outputs)
    return head is None, max(matmul_weights, 1)


def _move_into(graph: BundleGraph, body: ir.Graph) -> None:
    """Moves the weights and nodes of `body` into `graph`, where they take its inputs."""
    for value in body.inputs:
        if value.uses() and not value.is_initializer():
            value.replace_all_uses_with(derive_input(graph, value))
    for value in [value for part in (body, *body.subgraphs()) for value in part.initializers.values()]:
        if value.const_value is not None and not value.is_graph_output():
            value.replace_all_uses_with(graph.constant(np.asarray(value.const_value.numpy())))
    for node in list(body):
        body.remove(node)
        _inline_attributes(node)
        graph.adopt(node)


def _find_head(logits: Value, vocabulary: int) -> tuple[Value, Linear] | None:
    """Returns the head's input and the head, if the logits are just one product with weights, plus a bias."""
    node = logits.producer()
    bias = None
    if node and node.op_type == "Cast" and node.inputs[0]:  # It casts them to the fp32 that they already are.
        node = node.inputs[0].producer()
    if node and node.op_type == "Add":
        for product, other in (node.inputs, node.inputs[::-1]):
            bias = _constant(other)
            if product and bias is not None and bias.shape == (vocabulary,):
                node = product.producer()
                break
        else:
            return None
    if not node or (node.domain, node.op_type) != ("", "MatMul") or not node.inputs[0]:
        return None
    weight = _constant(node.inputs[1])
    if weight is None or weight.shape[1:] != (vocabulary,):
        return None
    return node.inputs[0], Linear(weight.T, bias)


def _constant(value: Value | None) -> Array | None:
    """Returns the content of a weight, also through the Transpose by which tied embeddings reach the head."""
    node = value.producer() if value else None
    if node is None:
        return None if value is None or value.const_value is None else value.const_value.numpy()
    content = _constant(node.inputs[0]) if node.op_type in ("Identity", "Transpose") else None
    if content is not None and node.op_type == "Transpose":
        return content.transpose(node.attributes.get_ints("perm"))
    return content


def _inline_attributes(node: ir.Node) -> None:
    """Takes large constants back from optimum's data file, which the bundle does not keep."""
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and isinstance(attribute.value, ir.ExternalTensor):
            node.attributes[name] = ir.AttrTensor(name, ir.Tensor(attribute.value.numpy().copy()))
        elif attribute.type == ir.AttributeType.GRAPH:
            attribute.value.initializers.clear()
            for inner in attribute.value:
                _inline_attributes(inner)
