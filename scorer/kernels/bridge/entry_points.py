"""The compiled functions that onnxruntime calls. None of them touches Python, so none takes the GIL.

`compute` serves every operator. It checks a node's inputs against its table of arguments, has onnxruntime
allocate the outputs, and runs the node's kernel on each of the session's threads. Only the compiler's
process imports this module.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..layout import ARGUMENT, LANES, MAX_ARGUMENTS, NODE, ORT_FAIL, ROWS, Api, Role
from ..vector.arrays import Array, local_array, make_array, view
from ..vector.jit import compiled, inline, intrinsic
from ..vector.lanes import INTS
from ..vector.product import multiply_int8
from ..vector.tasks import QUEUE

_I64 = ir.IntType(64)
_ONNX_INT32 = 6
_NODE = numba.from_dtype(NODE)
_ARGUMENT = numba.from_dtype(ARGUMENT)
_SCALAR_TYPES = {int: types.int64, float: types.float64, None: types.void}

# A frame is an array of int64: one call's queue of tasks, and then a slot for each of the kernel's arguments.
_QUEUE_LENGTH = 2
_VALUE = 0  # A slot holds a number or an array's address,
_SHAPE = 1  # the lengths of its three axes,
_WORKER_BYTES = 4  # and the distance from one worker's array to the next.
_SLOT_LENGTH = 5
_FRAME_LENGTH = _QUEUE_LENGTH + MAX_ARGUMENTS * _SLOT_LENGTH


@intrinsic
def _call_address(_: object, address: object, arguments: types.BaseTuple) -> Any:
    """Calls a C function whose arguments and result are all pointers or integers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        function = builder.inttoptr(values[0], ir.FunctionType(_I64, [_I64] * len(arguments)).as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@inline
def _call(node: Any, function: Api, arguments: tuple[int, ...]) -> int:
    """Calls a function of onnxruntime, and returns its status, which is 0 for success."""
    table = view(node.api, types.int64, (function.value + 1,))
    return _call_address(table[function.value], arguments)  # type: ignore[no-any-return]


@inline
def _address(array: Array) -> int:
    return numba.int64(array.ctypes.data)  # type: ignore[no-any-return]


@inline
def _shape(slot: Array) -> tuple[int, int, int]:
    return slot[_SHAPE], slot[_SHAPE + 1], slot[_SHAPE + 2]


@compiled
def _read_input(node: Any, context: int, index: int, element_type: int, slot: Array) -> bool:
    """Writes an input's address and shape to `slot`. Tells whether it has that type and three axes."""
    found = local_array(types.int64, 4)
    found[0] = found[1] = 0
    tensor, kind, shape, rank = found[0:], found[1:], found[2:], found[3:]
    if _call(node, Api.KernelContext_GetInput, (context, index, _address(tensor))) or not tensor[0]:
        return False
    arguments = (tensor[0], _address(kind), _address(shape), _address(rank))
    if _call(node, Api.GetTensorElementTypeAndShapeDataReference, arguments):
        return False
    if kind[0] != element_type or rank[0] != 3:
        return False
    for axis in range(3):
        slot[_SHAPE + axis] = view(shape[0], types.int64, (3,))[axis]
    return not _call(node, Api.GetTensorMutableData, (tensor[0], _address(slot[_VALUE:])))


@compiled
def _allocate_output(node: Any, context: int, index: int, length: int, channels: int, slot: Array) -> int:
    """Writes the address and shape of a new output [length, channels, LANES] to `slot`. Returns a status."""
    tensor = local_array(types.int64, 1)
    slot[_SHAPE] = length
    slot[_SHAPE + 1] = channels
    slot[_SHAPE + 2] = LANES
    arguments = (context, index, _address(slot[_SHAPE:]), 3, _address(tensor))
    status = _call(node, Api.KernelContext_GetOutput, arguments)
    if status:
        return status
    return _call(node, Api.GetTensorMutableData, (tensor[0], _address(slot[_VALUE:])))


def compute(node_address: int, context: int) -> int:
    """Runs one node, as onnxruntime's `KernelComputeV2`. Input 0 is the stop flag."""
    node = view(node_address, _NODE, (1,))[0]
    arguments = view(node.arguments, _ARGUMENT, (node.argument_count,))
    frame = local_array(types.int64, _FRAME_LENGTH)
    slot = frame[_QUEUE_LENGTH:]
    if not _read_input(node, context, 0, _ONNX_INT32, slot) or _shape(slot) != (1, 1, 1):
        return _call(node, Api.CreateStatus, (ORT_FAIL, node.shape_error))
    frame[0] = 0
    frame[1] = slot[_VALUE]

    panels = -1  # The first input sets it, and inputs come before outputs.
    for index in range(node.argument_count):
        argument = arguments[index]
        slot = frame[_QUEUE_LENGTH + index * _SLOT_LENGTH :]
        slot[_WORKER_BYTES] = 0
        status = 0
        if argument.role == Role.CONSTANT:
            slot[_VALUE] = argument.value
            for axis in range(3):
                slot[_SHAPE + axis] = argument.shape[axis]
        elif argument.role == Role.INPUT:
            is_valid = _read_input(node, context, argument.index, argument.element_type, slot)
            panels = slot[_SHAPE] if panels < 0 else panels
            if not is_valid or _shape(slot) != (panels, argument.channels, LANES):
                status = _call(node, Api.CreateStatus, (ORT_FAIL, node.shape_error))
        elif argument.role == Role.OUTPUT:
            status = _allocate_output(node, context, argument.index, panels, argument.channels, slot)
        else:
            channels = argument.channels + panels * argument.channels_per_panel
            status = _allocate_output(node, context, argument.index, node.workers, channels, slot)
            slot[_SHAPE] = channels
            slot[_WORKER_BYTES] = channels * LANES * 4
        if status:
            return status
    job = (context, node.kernel, node.workers, 0, _address(frame))
    return _call(node, Api.KernelContext_ParallelFor, job)


def destroy(node_address: int) -> None:
    """Serves as onnxruntime's `KernelDestroy`. Python owns a node's memory, so there is nothing to do."""


def repeat_product(address: int, depth: int, repeats: int) -> None:
    """Computes one bare int8 tile again and again, in the depth + ROWS vectors at `address`."""
    vectors = view(address, INTS, (depth + ROWS,))
    for _ in range(repeats):
        sums = multiply_int8(vectors, 4 * ROWS, 4, vectors[:depth])
        for row in range(ROWS):
            vectors[depth + row] = sums[row]


SHARED_ENTRY_POINTS = {"repeat_product": repeat_product, "compute": compute, "destroy": destroy}


def _numba_type(hint: Any) -> types.Type:
    """Returns Numba's type for the annotation of a number, an array or a named tuple of those."""
    if hasattr(hint, "_fields"):
        return types.NamedTuple([_numba_type(field) for field in hint.__annotations__.values()], hint)
    return _SCALAR_TYPES[hint] if hint in _SCALAR_TYPES else hint.__metadata__[0]


def parameter_names(kernel: Callable[..., None]) -> list[str]:
    """Returns the names of a kernel's parameters after its queue. A named tuple stands for its fields."""
    _queue, *parameters, _result = kernel.__annotations__.items()
    return [field for name, hint in parameters for field in getattr(hint, "_fields", [name])]


def kernel_entry_point(kernel: Callable[..., None]) -> Callable[[int, int], None]:
    """Returns a function of a frame's address and a worker's number, which calls `kernel`."""
    *parameters, _result = map(_numba_type, kernel.__annotations__.values())
    arguments_type = types.Tuple(parameters)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        frame = builder.inttoptr(values[0], _I64.as_pointer())
        slot_starts = itertools.count(_QUEUE_LENGTH, _SLOT_LENGTH)

        def read(kind: types.Type) -> ir.Value:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(member) for member in kind])
            if kind == QUEUE:
                return make_array(context, builder, QUEUE, frame, [_I64(_QUEUE_LENGTH)])
            start = next(slot_starts)
            slot = [builder.load(builder.gep(frame, [_I64(start + index)])) for index in range(_SLOT_LENGTH)]
            if not isinstance(kind, types.Array):
                return builder.bitcast(slot[_VALUE], context.get_value_type(kind))
            address = builder.add(slot[_VALUE], builder.mul(values[1], slot[_WORKER_BYTES]))
            data = builder.inttoptr(address, _I64.as_pointer())
            return make_array(context, builder, kind, data, slot[_SHAPE : _SHAPE + kind.ndim])

        return read(arguments_type)

    read_arguments = intrinsic(lambda _, frame, worker: (arguments_type(types.int64, types.int64), emit))
    body = inline(kernel)

    def run(frame: int, worker: int) -> None:
        body(*read_arguments(frame, worker))

    return run


def c_function(function: Callable[..., Any]) -> Any:
    """Compiles a function of numbers as a C function, with the signature that its annotations give."""
    *parameters, result = map(_numba_type, function.__annotations__.values())
    return numba.cfunc(result(*parameters), error_model="numpy", _nrt=False)(function)
