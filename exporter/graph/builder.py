"""Writes an ONNX graph operator by operator."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..bundle import FUSED_DOMAIN, FUSED_VERSION, SIGNALS_SUFFIX
from ..decoder import Array
from ..runtime import cpu_session

Value = ir.Value
Operand = Value | Array | int | list[int] | None

_OPSETS = {"": 23, "com.microsoft": 1}
_INLINE_BYTES = 1024
_PAGE = 4096  # onnxruntime maps weights into memory, so each begins on a page.


class Outputs(NamedTuple):
    """The two results of scoring. Each is the output of a graph of its own."""

    log_probs: Value  # [scored]
    signals: Value  # [scored, 3]: that, and the mean and variance of log p under p


class GraphBuilder(ABC):
    """A graph in the making. `graph.Add(x, 1)` adds a node of that ONNX operator, and returns its output.

    Arrays and integers that are given as operands become constants, and keywords become attributes.

    If the graph is `half`, its matrices are stored in fp16, and so are its products, except on WebGPU:
    that sums a product in fp16, which costs a 1B model a tenth of a nat in each token.
    """

    def __init__(self, device: str = "cpu", half: bool = False, opsets: Mapping[str, int] = _OPSETS) -> None:
        self.device = device
        self.opset = opsets[""]
        self.half_matrices = half
        self.half_products = half and device != "webgpu"
        self._graph = ir.Graph([], [], nodes=[], opset_imports=dict(opsets), name="fastppl")
        self._scope = self._graph
        self._small_constants: dict[tuple[object, ...], Value] = {}
        self._numbers = count()

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return partial(self.op, operator)

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Adds a node, and returns its output. An operator that is not standard is named `domain.Name`."""
        return self.node(operator, 1, *operands, **attributes)[0]

    def node(self, operator: str, outputs: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Adds a node as `op` does, and returns its several outputs."""
        domain, _, name = operator.rpartition(".")
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        values = [Value(name=self._name(name)) for _ in range(outputs)]
        node = ir.node(name, inputs, attributes, domain=domain, outputs=values, name=values[0].name)
        self._scope.append(node)
        return values

    def input(self, name: str, dtype: Any, *shape: int | str) -> Value:
        """Declares an input of the graph."""
        value = ir.val(name, ir.DataType.from_numpy(np.dtype(dtype)), ir.Shape(shape))
        self._graph.inputs.append(value)
        return value

    def constant(self, content: Array | int | list[int]) -> Value:
        """Adds a constant. A small one is kept inside the graph, once, and a large one is a weight."""
        array = content if isinstance(content, np.ndarray) else np.array(content, np.int64)
        if array.nbytes > _INLINE_BYTES:
            return self._weight(array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._small_constants:
            tensor = ir.Tensor(array.copy(), name=self._name("constant"))
            self._small_constants[key] = self._initializer(tensor)
        return self._small_constants[key]

    def matrix(self, weight: Array) -> Operand:
        """Stores a large weight, and returns it in the type of the graph's products."""
        stored = as_floats(weight, self.half_matrices)
        if self.half_products == self.half_matrices:
            return stored
        widened = self.to_float32(stored)
        # Of a node's inputs, onnxruntime computes the one that comes first in the file last. So a cast at
        # the file's start runs just before its product, and only one widened matrix exists at a time.
        self._graph.insert_before(self._graph[0], self._graph[-1])
        return widened

    def to_float32(self, x: Operand) -> Value:
        """Casts `x` to fp32."""
        return self.Cast(x, to=ir.DataType.FLOAT)

    def narrow(self, x: Value) -> Value:
        """Casts `x` from fp32 to the type of the graph's products."""
        return self.Cast(x, to=ir.DataType.FLOAT16) if self.half_products else x

    def widen(self, x: Value) -> Value:
        """Casts `x` from the type of the graph's products to fp32."""
        return self.to_float32(x) if self.half_products else x

    def scale(self, x: Value, factor: float) -> Value:
        """Returns factor * x."""
        return x if factor == 1 else self.Mul(x, np.array(factor, np.float32))

    def concat(self, pieces: Sequence[Value], axis: int) -> Value:
        """Joins one or more pieces along `axis`."""
        return pieces[0] if len(pieces) == 1 else self.Concat(*pieces, axis=axis)

    def concat_loop(self, steps: Value, body: Callable[[Value], Value], axis: int) -> Value:
        """Joins body(0), body(1), ... along `axis`. The number of steps is known only when the graph runs."""
        step = ir.val(self._name("step"), ir.DataType.INT64, ir.Shape([]))
        going = ir.val(self._name("going"), ir.DataType.BOOL, ir.Shape([]))
        earlier = Value(name=self._name("earlier"), type=ir.SequenceType(ir.TensorType(ir.DataType.FLOAT)))
        outer = self._scope
        self._scope = inner = ir.Graph([step, going, earlier], [], nodes=[], name=self._name("body"))
        inner.outputs.extend([self.Identity(going), self.SequenceInsert(earlier, body(step))])
        self._scope = outer
        pieces = self.Loop(steps, np.array(True), self.SequenceEmpty(), body=inner)
        return self.ConcatFromSequence(pieces, axis=axis)

    def choose(self, condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        """Returns the result of one of two branches. Only the nodes of the chosen one run."""
        outer = self._scope
        branches = {}
        for name, body in ("then_branch", if_true), ("else_branch", if_false):
            self._scope = branches[name] = ir.Graph([], [], nodes=[], name=self._name("branch"))
            branches[name].outputs.append(body())
        self._scope = outer
        return self.If(condition, **branches)

    @abstractmethod
    def _weight(self, array: Array) -> Value: ...

    def _proto(self) -> Any:
        return ir.to_proto(ir.Model(self._graph, ir_version=11, producer_name="fastppl"))

    def _initializer(self, tensor: ir.TensorProtocol) -> Value:
        value = Value(name=tensor.name, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _name(self, stem: str) -> str:
        """Returns a new name. The tilde keeps it apart from the names in a graph that PyTorch wrote."""
        return f"{stem}~{next(self._numbers)}"


class BundleGraph(GraphBuilder):
    """A bundle's graph. Its weights are streamed to the file `data`, so that none stays in memory.

    `input_ids` is padded on the right. `positions` are the scored places, as indices into the flattened
    `input_ids`, and `targets` are the tokens that follow them.
    """

    def __init__(self, data: BinaryIO, *, shares_weights: bool = False, **settings: Any) -> None:
        """If it `shares_weights`, a weight that it is given again is not written again."""
        super().__init__(**settings)
        self._data = data
        self._shares_weights = shares_weights
        self._written: dict[tuple[object, ...], Value] = {}
        self.input_ids = self.input("input_ids", np.int64, "windows", "length")
        self.positions = self.input("positions", np.int64, "scored")
        self.targets = self.input("targets", np.int64, "scored")

    def adopt(self, node: ir.Node) -> None:
        """Takes in a node that another graph has let go of."""
        self._graph.append(node)

    def save(self, path: Path, outputs: Outputs) -> None:
        """Writes a graph for each of the outputs, with only the nodes that this output needs."""
        whole = self._proto()
        files = (path, outputs.log_probs, ()), (path.with_suffix(SIGNALS_SUFFIX), outputs.signals, (3,))
        for file, value, shape in files:
            model = ir.from_proto(whole)
            (output,) = model.graph.node(value.name or "").outputs
            _add_output(model.graph, output, "log_probs", ["scored", *shape])
            _prune(model)
            if any(node.domain == FUSED_DOMAIN for node in model.graph):
                model.opset_imports[FUSED_DOMAIN] = FUSED_VERSION
            ir.save(model, file)

    def _weight(self, array: Array) -> Value:
        array = np.ascontiguousarray(array)
        if not self._shares_weights:
            return self._write(array)
        key = (array.dtype, array.shape, hashlib.sha256(array.view(np.uint8).data).digest())
        if key not in self._written:
            self._written[key] = self._write(array)
        return self._written[key]

    def _write(self, array: Array) -> Value:
        self._data.write(bytes(-self._data.tell() % _PAGE))
        dtype = ir.DataType.from_numpy(array.dtype)
        # numpy gives a whole byte to each number of a few bits, and ONNX packs them.
        content = ir.Tensor(array).tobytes() if dtype.bitwidth < 8 else array.reshape(-1).view(np.uint8).data
        place = Path(self._data.name).name, self._data.tell(), len(content)
        self._data.write(content)
        tensor = ir.ExternalTensor(*place, dtype, shape=ir.Shape(array.shape), name=self._name("weight"))
        return self._initializer(tensor)


class ScratchGraph(GraphBuilder):
    """A graph in memory, to run at once. Its weights are fed to it at each run."""

    def __init__(self, half: bool = False) -> None:
        super().__init__(half=half)
        self._feed: dict[str, Array] = {}

    def packed(self, weight: Array) -> Value:
        """Adds a weight inside the graph instead, which onnxruntime then repacks for speed."""
        return self._initializer(ir.Tensor(weight, name=self._name("weight")))

    def serialize(self, output: Value, name: str, shape: list[int | str]) -> bytes:
        """Returns the ONNX file of the graph that has this one output."""
        _add_output(self._graph, output, name, shape)
        return bytes(self._proto().SerializeToString())

    def compile(self, *values: Value) -> Callable[..., list[Array]]:
        """Returns a function from the graph's inputs, by name, to `values`."""
        self._graph.outputs.extend(values)
        session = cpu_session(self._proto().SerializeToString())
        return lambda **inputs: list(session.run(None, self._feed | inputs))

    def _weight(self, array: Array) -> Value:
        name = self._name("weight")
        self._feed[name] = array
        return self.input(name, array.dtype, *array.shape)


def as_floats(weight: Array, half: bool) -> Array:
    """Returns `weight` in fp16 if `half`, and else in fp32."""
    with np.errstate(over="ignore"):  # The check at a GPU's start finds the infinity.
        return weight.astype(np.float16 if half else np.float32, copy=False)


def _add_output(graph: ir.Graph, value: Value, name: str, shape: Sequence[int | str]) -> None:
    value.name = name
    value.dtype = ir.DataType.FLOAT
    value.shape = ir.Shape(shape)
    graph.outputs.append(value)


def _prune(model: ir.Model) -> None:
    """Removes the nodes, weights and inputs that the graph's outputs do not need."""
    graph = model.graph
    for node in reversed(graph):
        if not any(output.uses() or output.is_graph_output() for output in node.outputs):
            # A loop's body must let go of its inputs too, or the nodes that give them would count as used.
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH:
                    for inner in attribute.as_graph().all_nodes():
                        inner.resize_inputs(0)
            graph.remove(node, safe=True)
    RemoveUnusedNodesPass()(model)
    for unused in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(unused)
