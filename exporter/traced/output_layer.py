"""The last nodes of an exported graph, which are written anew for each tile of the vocabulary."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..decoder import Array
from ..graph.builder import GraphBuilder, Operand, Value

_PRODUCTS = "MatMul", "MatMulNBits"
# With constants, these make a bias, a scale or a soft cap.
_ELEMENTWISE = "Add", "Cast", "Div", "Identity", "Mul", "Sub", "Tanh"
_GROUP_INDICES = 4  # This input of MatMulNBits runs over the product's inputs, and not over its outputs.


class _Step(NamedTuple):
    """A node whose inputs are all constant, but the one at `variable`."""

    operator: str
    attributes: dict[str, Any]
    constants: list[Array | None]
    variable: int


@dataclass(frozen=True)
class OutputLayer:
    """A product of the `hidden` states with weights, and any steps that then act on each logit alone."""

    hidden: Value
    vocabulary: int
    steps: list[_Step]

    @classmethod
    def find(cls, logits: Value, vocabulary: int) -> "OutputLayer | None":
        """Returns the layer that gives `logits`, or None if they are computed in any other way."""
        steps: list[_Step] = []
        value = logits
        while not steps or steps[0].operator in _ELEMENTWISE:
            node = value.producer()
            if node is None or node.op_type not in (*_PRODUCTS, *_ELEMENTWISE):
                return None
            constants = list(map(constant_of, node.inputs))
            variables = [
                x for x, content in zip(node.inputs, constants, strict=True) if x and content is None
            ]
            if len(variables) != 1:
                return None
            (value,) = variables
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            steps.insert(0, _Step(operator, attributes, constants, node.inputs.index(value)))
        product, *later = steps
        weight = product.constants[1]
        if weight is None or (product.operator == "MatMul" and weight.shape[1:] != (vocabulary,)):
            return None
        # A CPU computes fp16 operators in fp32, and rounds only where it must. New nodes would move that.
        if any(array is not None and array.dtype == np.float16 for array in product.constants):
            return None
        shapes = [array.shape for step in later for array in step.constants if array is not None]
        if any(size != 1 for shape in shapes for size in shape[:-1]):
            return None
        return cls(value, vocabulary, steps)

    @property
    def is_quantized(self) -> bool:
        """Whether the product's weights are in a few bits."""
        return self.steps[0].operator != "MatMul"

    def logits(self, graph: GraphBuilder, hidden: Value, tokens: range) -> Value:
        """Returns the logits [scored, tokens] of a range of the vocabulary, from `hidden` [scored, width]."""
        x = hidden
        for step in self.steps:
            operands: list[Operand] = [
                None if array is None else self._part(step.operator, index, array, tokens)
                for index, array in enumerate(step.constants)
            ]
            operands[step.variable] = x
            attributes = step.attributes | {"N": len(tokens)} if "N" in step.attributes else step.attributes
            x = graph.op(step.operator, *operands, **attributes)
        return x

    def _part(self, operator: str, index: int, array: Array, tokens: range) -> Array:
        """Returns what a range of the vocabulary needs of an operator's constant input."""
        wanted = slice(tokens.start, tokens.stop)
        if operator == "MatMul":
            return array[:, wanted]
        if operator in _ELEMENTWISE:
            return array.reshape(()) if array.size == 1 else array.ravel()[wanted]
        if index == _GROUP_INDICES:
            return array
        return array.reshape(self.vocabulary, -1)[wanted].reshape(-1, *array.shape[1:])


def constant_of(value: Value | None) -> Array | None:
    """Returns the content of a constant, also through the Transpose by which a weight reaches its product."""
    node = value.producer() if value else None
    if node is None or node.op_type == "Constant":
        tensor = ir.convenience.get_const_tensor(value) if value else None
        return None if tensor is None else tensor.numpy()
    content = constant_of(node.inputs[0]) if node.op_type in ("Identity", "Transpose") else None
    if content is not None and node.op_type == "Transpose":
        return content.transpose(node.attributes.get_ints("perm"))
    return content


def product_weights(node: ir.Node) -> int:
    """Returns the number of weights that a node multiplies each token by, if it is a matrix product."""
    if node.op_type == "MatMulNBits":
        return node.attributes.get_int("K", 0) * node.attributes.get_int("N", 0)
    weight = constant_of(node.inputs[1]) if node.op_type in ("MatMul", "MatMulInteger", "Gemm") else None
    return 0 if weight is None else weight.size
