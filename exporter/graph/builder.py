"""Writes an ONNX graph operator by operator."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..bundle import FUSED_DOMAIN, FUSED_VERSION, SIGNALS_SCHEMA
from ..decoder import Array
from ..runtime import session_options

Value = ir.Value
Operand = Value | Array | int | list[int] | None

_OPSETS = {"": 23, "com.microsoft": 1}
_INLINE_BYTES = 1024
_PAGE = 4096  # onnxruntime maps weights into memory, so each begins on a page.


class Builder(ABC):
    """Arrays and integers given as operands become constants.

    The graph is for a `device`. If it is `half`, its matrices are stored in fp16, and so are its products,
    except on WebGPU: that sums a product in fp16, which costs a 1B model a tenth of a nat in each token.
    """

    def __init__(self, device: str = "cpu", half: bool = False, opsets: Mapping[str, int] = _OPSETS) -> None:
        self.device = device
        self.opset = opsets[""]
        self._half_matrices = half
        self.half = half and device != "webgpu"
        self._graph = ir.Graph([], [], nodes=[], opset_imports=dict(opsets), name="fastppl")
        self._scope = self._graph
        self._small: dict[tuple[object, ...], Value] = {}
        self._numbers = count()

    def input(self, name: str, dtype: Any, *shape: int | str) -> Value:
        value = ir.val(name, _data_type(dtype), ir.Shape(shape))
        self._graph.inputs.append(value)
        return value

    def output(self, name: str, value: Value, *shape: int | str) -> None:
        value.name, value.dtype, value.shape = name, ir.DataType.FLOAT, ir.Shape(shape)
        self._graph.outputs.append(value)

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> Value:
        """One node. `kind` is an operator's name, after its domain and a dot unless it is standard."""
        return self.node(kind, 1, *operands, **attributes)[0]

    def node(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """As `op`, for an operator with `count` outputs."""
        domain, _, name = kind.rpartition(".")
        inputs = [
            each if each is None or isinstance(each, Value) else self.constant(each) for each in operands
        ]
        outputs = [Value(name=self._name(name)) for _ in range(count)]
        self._scope.append(
            ir.node(name, inputs, attributes, domain=domain, outputs=outputs, name=outputs[0].name)
        )
        return outputs

    def constant(self, content: Array | int | list[int]) -> Value:
        array = content if isinstance(content, np.ndarray) else np.array(content, np.int64)
        if array.nbytes <= _INLINE_BYTES:
            key = (array.dtype, array.shape, array.tobytes())
            if key not in self._small:
                self._small[key] = self._initializer(ir.Tensor(array.copy(), name=self._name("constant")))
            return self._small[key]
        return self._weight(array)

    def floats(self, weight: Array) -> Array:
        """In the type of the graph's products."""
        return _as_floats(weight, self.half)

    def matrix(self, weight: Array) -> Operand:
        """Stores a large weight, and gives it in the type of the graph's products."""
        stored = _as_floats(weight, self._half_matrices)
        if self.half == self._half_matrices:
            return stored
        widened = self.op("Cast", stored, to=ir.DataType.FLOAT)
        # Of a node's inputs, onnxruntime computes the one that comes first in the file last. So a cast at
        # the file's start runs just before its product, and only one widened matrix exists at a time.
        self._graph.insert_before(self._graph[0], self._graph[-1])
        return widened

    def embedded(self, table: Array, ids: Value) -> Value:
        """Stores `table` as a matrix, and gives its rows in fp32."""
        rows = self.op("Gather", _as_floats(table, self._half_matrices), ids)
        return self.op("Cast", rows, to=ir.DataType.FLOAT) if self._half_matrices else rows

    def narrow(self, x: Value) -> Value:
        """From fp32 to the type of the graph's products."""
        return self.op("Cast", x, to=ir.DataType.FLOAT16) if self.half else x

    def widen(self, x: Value) -> Value:
        return self.op("Cast", x, to=ir.DataType.FLOAT) if self.half else x

    def times(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.op("Mul", x, np.array(factor, np.float32))

    def concatenated(self, steps: Value, body: Callable[[Value], Value], axis: int) -> Value:
        """Joins body(0), body(1), ... along `axis`. The count is known only when the graph runs."""
        floats = ir.SequenceType(ir.TensorType(ir.DataType.FLOAT))
        step = ir.val(self._name("step"), ir.DataType.INT64, ir.Shape([]))
        going = ir.val(self._name("going"), ir.DataType.BOOL, ir.Shape([]))
        earlier = Value(name=self._name("earlier"), type=floats)
        outer, inner = self._scope, ir.Graph([step, going, earlier], [], nodes=[], name=self._name("body"))
        self._scope = inner
        inner.outputs.extend([self.op("Identity", going), self.op("SequenceInsert", earlier, body(step))])
        self._scope = outer
        pieces = self.op("Loop", steps, np.array(True), self.op("SequenceEmpty"), body=inner)
        return self.op("ConcatFromSequence", pieces, axis=axis)

    def join(self, pieces: Sequence[Value], axis: int) -> Value:
        return pieces[0] if len(pieces) == 1 else self.op("Concat", *pieces, axis=axis)

    @abstractmethod
    def _weight(self, array: Array) -> Value: ...

    def _model(self) -> ir.Model:
        return ir.Model(self._graph, ir_version=11, producer_name="fastppl")

    def _initializer(self, tensor: ir.TensorProtocol) -> Value:
        value = Value(name=tensor.name, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _name(self, stem: str) -> str:
        """The tilde keeps it apart from the names in a graph that PyTorch wrote."""
        return f"{stem}~{next(self._numbers)}"


class FileBuilder(Builder):
    """Streams the weights to `data`, a file beside the graph's, so that none stays in memory.

    If it `shares_weights`, a weight that it is given again is not written again.
    """

    def __init__(
        self,
        data: BinaryIO,
        device: str = "cpu",
        half: bool = False,
        opsets: Mapping[str, int] = _OPSETS,
        shares_weights: bool = False,
    ) -> None:
        super().__init__(device, half, opsets)
        self._data = data
        self._written: dict[tuple[object, ...], Value] | None = {} if shares_weights else None

    def adopt(self, node: ir.Node) -> None:
        """Takes in a node that another graph has let go of."""
        self._graph.append(node)

    def save(self, path: Path, log_probs: Value, signals: Value) -> None:
        """Two graphs over the same weights, each with the nodes that its output needs."""
        whole = ir.to_proto(self._model())
        for place, value, shape in (path, log_probs, []), (path.with_suffix(SIGNALS_SCHEMA), signals, [3]):
            model = ir.from_proto(whole)
            (output,) = model.graph.node(value.name or "").outputs
            output.name, output.dtype = "log_probs", ir.DataType.FLOAT
            output.shape = ir.Shape(["scored", *shape])
            model.graph.outputs.append(output)
            _prune(model)
            if any(node.domain == FUSED_DOMAIN for node in model.graph):
                model.opset_imports[FUSED_DOMAIN] = FUSED_VERSION
            ir.save(model, place)

    def _weight(self, array: Array) -> Value:
        array = np.ascontiguousarray(array)
        if self._written is None:
            return self._write(array)
        key = (array.dtype, array.shape, hashlib.sha256(array.view(np.uint8).data).digest())
        if key not in self._written:
            self._written[key] = self._write(array)
        return self._written[key]

    def _write(self, array: Array) -> Value:
        self._data.write(bytes(-self._data.tell() % _PAGE))
        place = Path(self._data.name).name, self._data.tell(), array.nbytes
        self._data.write(array.view(np.uint8).data)
        kind, shape = _data_type(array.dtype), ir.Shape(array.shape)
        return self._initializer(ir.ExternalTensor(*place, kind, shape=shape, name=self._name("weight")))


class ScratchBuilder(Builder):
    """A graph to run at once, for values that the export itself needs."""

    def __init__(self, half: bool = False) -> None:
        super().__init__(half=half)
        self._feed: dict[str, Array] = {}

    def packed(self, weight: Array) -> Value:
        """A weight inside the graph, which onnxruntime repacks for speed. Others are fed at each run."""
        return self._initializer(ir.Tensor(weight, name=self._name("weight")))

    def serialized(self) -> bytes:
        return bytes(ir.to_proto(self._model()).SerializeToString())

    def compile(self, *values: Value) -> Callable[..., list[Array]]:
        """A function from the graph's inputs, by name, to `values`."""
        self._graph.outputs.extend(values)
        session = ort.InferenceSession(
            self.serialized(), session_options(1), providers=["CPUExecutionProvider"]
        )
        return lambda **inputs: list(session.run(None, self._feed | inputs))

    def _weight(self, array: Array) -> Value:
        self._feed[name := self._name("weight")] = array
        return self.input(name, array.dtype, *array.shape)


def _prune(model: ir.Model) -> None:
    """Removes the nodes, weights and inputs that the graph's outputs do not need."""
    graph = model.graph
    for node in reversed(graph):
        if not any(output.uses() or output.is_graph_output() for output in node.outputs):
            # A loop's body must let go of its inputs too, or the nodes that give them would count as used.
            bodies = [
                body.as_graph() for body in node.attributes.values() if body.type == ir.AttributeType.GRAPH
            ]
            for inner in [inner for body in bodies for inner in body.all_nodes()]:
                inner.resize_inputs(0)
            graph.remove(node, safe=True)
    RemoveUnusedNodesPass()(model)
    for unused in [given for given in graph.inputs if not given.uses()]:
        graph.inputs.remove(unused)


def _as_floats(weight: Array, half: bool) -> Array:
    with np.errstate(over="ignore"):  # The check at a GPU's start finds the infinity.
        return weight.astype(np.float16 if half else np.float32, copy=False)


def _data_type(dtype: Any) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))
