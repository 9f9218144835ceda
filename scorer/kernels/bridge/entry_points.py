"""The entry points that onnxruntime calls. None of them touches Python, so none takes the GIL.

`compute` serves every operator. It checks a node's inputs against its table of arguments, has onnxruntime
allocate the outputs, and runs the node's kernel on each of the session's threads.
"""

from collections.abc import Callable
from typing import Any, get_type_hints

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..layout import ARGUMENT, LANES, MAX_ARGUMENTS, NODE, ORT_FAIL, ROWS, Api, Role
from ..vector.arrays import Array, ArrayType, make_array, stack_of
from ..vector.jit import compiled, inline, intrinsic
from ..vector.lanes import INTS
from ..vector.product import multiply_int8
from ..vector.tasks import QUEUE

_I64 = ir.IntType(64)
_ONNX_INT32 = 6

# A frame is one call's queue of tasks, and then these words for each of the kernel's arguments.
_QUEUE_WORDS = 2
_VALUE, _SHAPE, _WORKER_BYTES, _ARGUMENT_WORDS = 0, 1, 4, 5
_FRAME_WORDS = _QUEUE_WORDS + MAX_ARGUMENTS * _ARGUMENT_WORDS

_local_words = stack_of(types.int64)


def _array_at(element: types.Type) -> Callable[[int, int], Array]:
    """Returns `read(address, length)`, which sees the memory there as an array."""

    def read(_: object, address: object, length: object) -> Any:
        kind = ArrayType(element, 1)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
            return make_array(
                context, builder, kind, builder.inttoptr(values[0], _I64.as_pointer()), values[1:]
            )

        return kind(types.int64, types.int64), emit

    return intrinsic(read)


_words_at = _array_at(types.int64)
_lanes_at = _array_at(INTS)
_nodes_at = _array_at(numba.from_dtype(NODE))
_arguments_at = _array_at(numba.from_dtype(ARGUMENT))


@intrinsic
def _call_address(_: object, address: object, arguments: types.BaseTuple) -> Any:
    """Calls a C function whose arguments and result are all pointers or integers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        function = builder.inttoptr(values[0], ir.FunctionType(_I64, [_I64] * len(arguments)).as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@inline
def _call(node: Any, place: Api, arguments: tuple[int, ...]) -> int:
    """Calls a function of onnxruntime, and returns its status, which is 0 for success."""
    status: int = _call_address(_words_at(node.api, place.value + 1)[place.value], arguments)
    return status


@inline
def _address(words: Array) -> int:
    return numba.int64(words.ctypes.data)  # type: ignore[no-any-return]


@inline
def _shape(slot: Array) -> tuple[int, int, int]:
    return slot[_SHAPE], slot[_SHAPE + 1], slot[_SHAPE + 2]


@compiled
def _read_input(node: Any, context: int, index: int, element_type: int, slot: Array) -> bool:
    """Writes an input's address and shape to `slot`, if it is a tensor of three axes of that type."""
    found = _local_words(4)
    found[0] = found[1] = 0
    tensor, kind, shape, rank = found[0:], found[1:], found[2:], found[3:]
    if _call(node, Api.KernelContext_GetInput, (context, index, _address(tensor))) or not tensor[0]:
        return False
    results = (tensor[0], _address(kind), _address(shape), _address(rank))
    if _call(node, Api.GetTensorElementTypeAndShapeDataReference, results):
        return False
    if kind[0] != element_type or rank[0] != 3:
        return False
    for axis in range(3):
        slot[_SHAPE + axis] = _words_at(shape[0], 3)[axis]
    return not _call(node, Api.GetTensorMutableData, (tensor[0], _address(slot[_VALUE:])))


@compiled
def _allocate_output(node: Any, context: int, index: int, length: int, channels: int, slot: Array) -> int:
    """Writes the address and shape of a new output [length, channels, LANES] to `slot`."""
    tensor = _local_words(1)
    slot[_SHAPE] = length
    slot[_SHAPE + 1] = channels
    slot[_SHAPE + 2] = LANES
    arguments = (context, index, _address(slot[_SHAPE:]), 3, _address(tensor))
    status = _call(node, Api.KernelContext_GetOutput, arguments)
    return status or _call(node, Api.GetTensorMutableData, (tensor[0], _address(slot[_VALUE:])))


def compute(node_address: int, context: int) -> int:
    """Runs one node, as onnxruntime's `KernelComputeV2`. Input 0 is the stop flag."""
    node = _nodes_at(node_address, 1)[0]
    arguments = _arguments_at(node.arguments, node.count)
    frame = _local_words(_FRAME_WORDS)
    slot = frame[_QUEUE_WORDS:]
    if not _read_input(node, context, 0, _ONNX_INT32, slot) or _shape(slot) != (1, 1, 1):
        return _call(node, Api.CreateStatus, (ORT_FAIL, node.misfit))
    frame[0] = 0
    frame[1] = slot[_VALUE]

    panels = -1  # The first input sets it, and inputs come before outputs.
    for number in range(node.count):
        argument = arguments[number]
        slot = frame[_QUEUE_WORDS + number * _ARGUMENT_WORDS :]
        slot[_WORKER_BYTES] = 0
        status = 0
        if argument.role == Role.CONSTANT:
            slot[_VALUE] = argument.value
            for axis in range(3):
                slot[_SHAPE + axis] = argument.shape[axis]
        elif argument.role == Role.INPUT:
            fits = _read_input(node, context, argument.index, argument.element_type, slot)
            panels = slot[_SHAPE] if panels < 0 else panels
            if not fits or _shape(slot) != (panels, argument.channels, LANES):
                status = _call(node, Api.CreateStatus, (ORT_FAIL, node.misfit))
        elif argument.role == Role.OUTPUT:
            status = _allocate_output(node, context, argument.index, panels, argument.channels, slot)
        else:
            channels = argument.channels + panels * argument.channels_per_panel
            status = _allocate_output(node, context, argument.index, node.workers, channels, slot)
            slot[_SHAPE] = channels
            slot[_WORKER_BYTES] = channels * LANES * 4
        if status:
            return status
    return _call(
        node, Api.KernelContext_ParallelFor, (context, node.kernel, node.workers, 0, _address(frame))
    )


def forget(node_address: int) -> None:
    """Serves as onnxruntime's `KernelDestroy`. Python owns a node's memory, so there is nothing to do."""


def repeat_product(memory: int, steps: int, repeats: int) -> None:
    """Computes one bare int8 tile again and again, for the ceiling. `memory` holds steps + ROWS of lanes."""
    lanes = _lanes_at(memory, steps + ROWS)
    for _ in range(repeats):
        sums = multiply_int8(lanes, 4 * ROWS, 4, lanes[:steps])
        for row in range(ROWS):
            lanes[steps + row] = sums[row]


def other_entries() -> dict[str, Any]:
    """Compiles the C functions that are not kernels."""
    return {
        "repeat_product": _c_function(repeat_product, types.void(types.int64, types.int64, types.int64)),
        "compute": _c_function(compute, types.int64(types.int64, types.int64)),
        "forget": _c_function(forget, types.void(types.int64)),
    }


def parameter_types(kernel: Callable[..., None]) -> dict[str, types.Type]:
    """Returns Numba's type for each parameter of a kernel after its queue, by their annotations."""
    scalars = {int: types.int64, float: types.float64}
    hints = get_type_hints(kernel, include_extras=True)
    return {
        name: scalars.get(hint) or hint.__metadata__[0]
        for name, hint in hints.items()
        if name not in ("queue", "return")
    }


def kernel_entry(kernel: Callable[..., None]) -> Any:
    """Compiles a C function of a frame and a worker's number, which calls `kernel`."""
    kinds = list(parameter_types(kernel).values())
    arguments_type = types.Tuple([QUEUE, *kinds])

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        frame = builder.inttoptr(values[0], _I64.as_pointer())
        arguments = [make_array(context, builder, QUEUE, frame, [_I64(_QUEUE_WORDS)])]
        for number, kind in enumerate(kinds):
            first = _QUEUE_WORDS + number * _ARGUMENT_WORDS
            slot = [builder.load(builder.gep(frame, [_I64(first + word)])) for word in range(_ARGUMENT_WORDS)]
            if isinstance(kind, types.Array):
                address = builder.add(slot[_VALUE], builder.mul(values[1], slot[_WORKER_BYTES]))
                data = builder.inttoptr(address, _I64.as_pointer())
                arguments.append(make_array(context, builder, kind, data, slot[_SHAPE : _SHAPE + kind.ndim]))
            else:
                arguments.append(builder.bitcast(slot[_VALUE], context.get_value_type(kind)))
        return context.make_tuple(builder, arguments_type, arguments)

    @intrinsic
    def read_arguments(_: object, frame: object, worker: object) -> Any:
        return arguments_type(types.int64, types.int64), emit

    body = inline(kernel)

    def run(frame: int, worker: int) -> None:
        body(*read_arguments(frame, worker))

    return _c_function(run, types.void(types.int64, types.int64))


def _c_function(function: Callable[..., Any], signature: Any) -> Any:
    return numba.cfunc(signature, error_model="numpy", _nrt=False)(function)
