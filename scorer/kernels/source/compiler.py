"""How the kernels are declared to Numba, and the memory that they work on.

Compiled code must not allocate, raise or call Numba's runtime, since it is loaded without Numba.
"""

import os
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from ..layout import LANES
from ..targets import TARGETS
from .lanes import FLOATS, INTS, splat

TARGET = TARGETS[os.environ["FASTPPL_KERNEL_TARGET"]]

Function = TypeVar("Function", bound=Callable[..., Any])


def array_type(element: types.Type, dimensions: int) -> types.Array:
    """Returns Numba's type for a contiguous array that may begin at any address."""
    return types.Array(element, dimensions, "C", aligned=False)


# The annotations of a kernel's parameters tell its entry point how to pass each argument.
Panels = Annotated[Any, array_type(FLOATS, 2)]  # [panels, channels] of float lanes
IntPanels = Annotated[Any, array_type(INTS, 2)]  # [panels, channels] of int32 lanes
Channels = Annotated[Any, array_type(FLOATS, 1)]  # [channels] of float lanes
Vector = Annotated[Any, array_type(types.float32, 1)]
Matrix = Annotated[Any, array_type(types.float32, 2)]
Tiles = Annotated[Any, array_type(types.int32, 3)]  # [tiles, steps, ROWS] of four-byte words
Array = Any


def compiled(function: Function) -> Function:
    """Compiles `function` once, for all its callers."""
    return cast(Function, _jit(function, forceinline=False))


def inline(function: Function) -> Function:
    """Compiles `function` into each of its callers."""
    return cast(Function, _jit(function, forceinline=True))


def _jit(function: Callable[..., Any], forceinline: bool) -> Any:
    no_python = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=forceinline, **no_python)


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of `typer`, which returns a signature and the emitter of its instructions."""
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=True)(typer))


def make_array(
    context: Any, builder: ir.IRBuilder, kind: types.Array, data: ir.Value, shape: list[ir.Value]
) -> ir.Value:
    """Emits an array over the memory at the pointer `data`."""
    element = context.get_data_type(kind.dtype)
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(element))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, element.as_pointer())
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def on_stack(builder: ir.IRBuilder, element: ir.Type, length: int) -> ir.Value:
    """Emits a pointer to memory that lasts until the function returns."""
    memory = cgutils.alloca_once(builder, ir.ArrayType(element, length))
    memory.align = 64
    return memory


def view_as(element: types.Type) -> Callable[..., Array]:
    """Returns `view(array, shape)`, which sees the memory from an array's start as such elements."""

    def view(_: object, array: types.Array, shape: types.BaseTuple) -> Any:
        kind = array_type(element, len(shape))

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
            data = context.make_array(array)(context, builder, values[0]).data
            return make_array(context, builder, kind, data, cgutils.unpack_tuple(builder, values[1]))

        return kind(array, types.UniTuple(types.intp, len(shape))), emit

    return intrinsic(view)


def stack_of(element: types.Type) -> Callable[[int], Array]:
    """Returns `allocate(length)`, which makes a local array of a constant length."""

    def allocate(_: object, length: types.Integer) -> Any:
        if not isinstance(length, types.IntegerLiteral):
            return None
        kind = array_type(element, 1)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
            data = on_stack(builder, context.get_data_type(element), length.literal_value)
            return make_array(context, builder, kind, data, values)

        return kind(length), emit

    return intrinsic(allocate)


@intrinsic
def full(_: object, number: types.Number) -> Any:
    """Puts a number in every lane: an integer as int32, and any other as float32."""
    kind = INTS if isinstance(number, types.Integer) else FLOATS

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return splat(builder, context.cast(builder, values[0], number, kind.scalar), LANES)

    return kind(number), emit


@intrinsic
def lane_numbers(_: object) -> Any:
    """Gives each lane its own number, from 0."""
    return INTS(), lambda *_: INTS.vector(list(range(LANES)))


@inline
def ceil_div(dividend: int, divisor: int) -> int:
    """Divides, and rounds up."""
    return (dividend + divisor - 1) // divisor
