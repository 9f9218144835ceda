"""The arrays that the kernels work on: contiguous, indexed as in numpy, and without any check.

Numba's own indexing wraps negative indices and clamps slices, which costs several percent between tiles.
Here an index is never negative, a slice has no step, and only a slice's end may lie past the array's.
"""

import operator
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

from ..layout import LANES
from .jit import intrinsic
from .lanes import FLOATS, INTS, call_llvm

_LINE_BYTES = 64


class ArrayType(types.Array):  # type: ignore[misc]
    """Numba's type for such an array, which may begin at any address."""

    def __init__(self, element: types.Type, dimensions: int) -> None:
        super().__init__(element, dimensions, "C", aligned=False, name=f"array of {element} in {dimensions}d")

    def copy(self, dtype: Any = None, ndim: int | None = None, **others: object) -> "ArrayType":
        """Returns the type with those changes. Numba finds the type of a slice by this."""
        return ArrayType(dtype or self.dtype, ndim or self.ndim)


register_model(ArrayType)(models.ArrayModel)

# The annotations of a kernel's parameters tell its entry point how to pass each argument.
Panels = Annotated[Any, ArrayType(FLOATS, 2)]  # [panels, channels] of float32 vectors
IntPanels = Annotated[Any, ArrayType(INTS, 2)]  # [panels, channels] of int32 vectors
Channels = Annotated[Any, ArrayType(FLOATS, 1)]  # [channels] of float32 vectors
Scalars = Annotated[Any, ArrayType(types.float32, 1)]
Matrix = Annotated[Any, ArrayType(types.float32, 2)]
Tiles = Annotated[Any, ArrayType(types.int32, 3)]  # [tiles, depth, ROWS] of four-byte words
Array = Any


def make_array(
    context: Any, builder: ir.IRBuilder, kind: ArrayType, data: ir.Value, shape: list[ir.Value]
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


def _locate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    """Emits the pointer and the shape of array[index]. Only the last part of an index may be a slice."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    lengths = cgutils.unpack_tuple(builder, array.shape)
    index = [(signature.args[1], values[1])]
    if isinstance(signature.args[1], types.BaseTuple):
        index = list(zip(signature.args[1], cgutils.unpack_tuple(builder, values[1]), strict=True))
    offset = context.get_constant(types.intp, 0)
    shape = lengths[len(index) :]
    for axis, length in enumerate(lengths):
        offset = builder.mul(offset, length)
        if axis >= len(index):
            continue
        kind, value = index[axis]
        if isinstance(kind, types.SliceType):
            assert axis == len(index) - 1
            bounds = context.make_helper(builder, kind, value)
            stop = builder.select(builder.icmp_signed("<", bounds.stop, length), bounds.stop, length)
            shape.insert(0, builder.sub(stop, bounds.start))
            offset = builder.add(offset, bounds.start)
        else:
            offset = builder.add(offset, context.cast(builder, value, kind, types.intp))
    return builder.gep(array.data, [offset]), shape


def _get(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    pointer, shape = _locate(context, builder, signature, values)
    if shape:
        return make_array(context, builder, signature.return_type, pointer, shape)
    return context.unpack_value(builder, signature.return_type, pointer, align=1)


def _set(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    pointer, shape = _locate(context, builder, signature, values)
    assert not shape
    element = signature.args[0].dtype
    value = context.cast(builder, values[2], signature.args[2], element)
    context.pack_value(builder, element, value, pointer, align=1)
    return context.get_dummy_value()


for _index in (types.Integer, types.SliceType, types.BaseTuple):
    lower_builtin(operator.getitem, ArrayType, _index)(_get)
    lower_builtin(operator.setitem, ArrayType, _index, types.Any)(_set)


def on_stack(builder: ir.IRBuilder, element: ir.Type, length: int) -> ir.Value:
    """Emits a pointer to memory that lasts until the function returns."""
    memory = cgutils.alloca_once(builder, ir.ArrayType(element, length))
    memory.align = _LINE_BYTES
    return memory


@intrinsic
def view(_: object, memory: types.Type, element: types.TypeRef, shape: types.BaseTuple) -> Any:
    """Returns an array of that element type and shape over `memory`, which is an array or an address."""
    kind = ArrayType(element.instance_type, len(shape))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        if isinstance(memory, types.Array):
            data = context.make_array(memory)(context, builder, values[0]).data
        else:
            data = builder.inttoptr(values[0], cgutils.voidptr_t)
        return make_array(context, builder, kind, data, cgutils.unpack_tuple(builder, values[2]))

    return kind(memory, element, types.UniTuple(types.intp, len(shape))), emit


@intrinsic
def local_array(_: object, element: types.TypeRef, length: types.IntegerLiteral) -> Any:
    """Returns an array on the stack, whose length must be a constant."""
    if not isinstance(length, types.IntegerLiteral):
        return None
    kind = ArrayType(element.instance_type, 1)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        data = on_stack(builder, context.get_data_type(kind.dtype), length.literal_value)
        return make_array(context, builder, kind, data, values[1:])

    return kind(element, length), emit


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Emits a request to bring a line into the first-level cache. Any address will do: it never faults."""
    read, first_level, data = map(ir.IntType(32), (0, 3, 1))
    pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, first_level, data)


@intrinsic
def prefetch(_: object, array: ArrayType, count: object) -> Any:
    """Prefetches the first `count` vectors of an array, which may reach past its end."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        data = context.make_array(array)(context, builder, values[0]).data
        lines = builder.bitcast(data, ir.ArrayType(ir.IntType(8), _LINE_BYTES).as_pointer())
        line_count = builder.mul(values[1], values[1].type(4 * LANES // _LINE_BYTES))
        with cgutils.for_range(builder, line_count) as loop:
            emit_prefetch(builder, builder.gep(lines, [loop.index]))
        return context.get_dummy_value()

    return types.void(array, types.intp), emit
