"""Gives a graph that returns logits the inputs and the outputs of a bundle's graph."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..bundle import graph_path, weights_path
from ..graph.builder import BundleGraph
from ..graph.head import GPU_TILE, TILE, tiled_log_probs
from .exported_graph import ExportedGraph
from .output_layer import OutputLayer, constant_of, product_weights


def replace_head(exported: ExportedGraph, device: str, folder: Path, unpadded: bool) -> tuple[bool, int]:
    """Takes `exported` apart, and writes it with its output layer in tiles, or else with its whole logits.

    Returns whether it keeps those whole logits, and the number of weights in its matrix products.
    An `unpadded` graph is for one window at a time, and drops that window's padding.
    """
    vocabulary = exported.vocabulary
    body = exported.model.graph
    matmul_weights = sum(map(product_weights, body.all_nodes()))
    output_layer = OutputLayer.find(exported.logits, vocabulary)
    last = output_layer.hidden if output_layer else exported.logits
    body.outputs.clear()
    body.outputs.append(last)
    RemoveUnusedNodesPass()(exported.model)
    body.outputs.clear()

    with weights_path(folder, "fp32").open("wb") as data:
        graph = BundleGraph(data, device=device, opsets=body.opset_imports)
        ids = graph.input_ids
        if unpadded:  # The last scored position is the window's last.
            ids = graph.Slice(ids, [0], graph.Add(graph.ReduceMax(graph.positions), 1), [1])
        for value in body.inputs:
            if value.uses() and not value.is_initializer():
                value.replace_all_uses_with(exported.derive_input(graph, ids, value))
        _move_into(graph, body)
        by_token = graph.Flatten(last, axis=-1)  # [tokens, width or vocabulary]
        # A quantized product rounds its input anew for each tile, so it needs wide ones.
        size = TILE if device == "cpu" and output_layer and not output_layer.is_quantized else GPU_TILE
        ranges = [range(start, min(start + size, vocabulary)) for start in range(0, vocabulary, size)]
        if output_layer:
            hidden = graph.Gather(by_token, graph.positions)
            tiles = (output_layer.logits(graph, hidden, tokens) for tokens in ranges)
        else:
            columns = (graph.Slice(by_token, [tokens.start], [tokens.stop], [1]) for tokens in ranges)
            tiles = (graph.Gather(tile, graph.positions) for tile in columns)
        if exported.logits.dtype != ir.DataType.FLOAT:
            tiles = (graph.to_float32(tile) for tile in tiles)
        outputs = tiled_log_probs(graph, tiles, size, vocabulary, graph.targets)
    graph.save(graph_path(folder, "fp32"), outputs)
    return output_layer is None, max(matmul_weights, 1)


def _move_into(graph: BundleGraph, body: ir.Graph) -> None:
    """Moves the weights and nodes of `body` into `graph`."""
    # Otherwise onnxruntime would transpose these weights at each start, and hold them twice meanwhile.
    for node in [node for node in body if node.op_type == "Transpose"]:
        weight = constant_of(node.outputs[0])
        if weight is not None:
            node.outputs[0].replace_all_uses_with(graph.constant(weight))
            body.remove(node, safe=True)
    for value in [value for part in (body, *body.subgraphs()) for value in part.initializers.values()]:
        if value.const_value is not None and value.uses() and not value.is_graph_output():
            value.replace_all_uses_with(graph.constant(np.asarray(value.const_value.numpy())))
    for node in list(body):
        body.remove(node)
        _inline_attributes(node)
        graph.adopt(node)


def _inline_attributes(node: ir.Node) -> None:
    """Takes large constants back from the exporter's data file, which the bundle does not keep."""
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and isinstance(attribute.value, ir.ExternalTensor):
            node.attributes[name] = ir.AttrTensor(name, ir.Tensor(attribute.value.numpy().copy()))
        elif attribute.type == ir.AttributeType.GRAPH:
            attribute.value.initializers.clear()
            for inner in attribute.value:
                _inline_attributes(inner)
