"""The vector type for Numba, with one lane for each token of a panel.

Arithmetic is lane by lane, and a plain number stands for that number in every lane. Nothing is fused or
reordered unless the source says `fma`, so every CPU rounds alike.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from ..layout import LANES
from .jit import intrinsic

Floats = Any  # This is a vector of float32.
Ints = Any  # This is a vector of int32.
Emit = Callable[..., Any]  # It takes LLVM's builder and the arguments, and adds instructions.


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of LANES values of one kind."""

    def __init__(self, scalar: types.Type, element: ir.Type) -> None:
        self.scalar = scalar
        self.vector = ir.VectorType(element, LANES)
        super().__init__(f"lanes_of_{scalar}")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, kind.vector)


FLOATS = LanesType(types.float32, ir.FloatType())
INTS = LanesType(types.int32, ir.IntType(32))
SHORTS = LanesType(types.int16, ir.IntType(16))
MASK = LanesType(types.boolean, ir.IntType(1))


def splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """Emits a vector with `value` in every lane."""
    undefined = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emits a call of one of LLVM's intrinsic functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def full(_: object, number: types.Number) -> Any:
    """Returns a vector with `number` in every lane: an integer as int32, and any other as float32."""
    kind = INTS if isinstance(number, types.Integer) else FLOATS

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return splat(builder, context.cast(builder, values[0], number, kind.scalar), LANES)

    return kind(number), emit


@intrinsic
def lane_numbers(_: object) -> Any:
    """Returns the vector 0, 1, 2 and so on."""
    return INTS(), lambda *_: INTS.vector(list(range(LANES)))


def _define(function: Any, emitters: dict[LanesType, Emit], result: LanesType | None = None) -> None:
    """Defines `function` in Numba for each type of vector. By default its result has that type too."""

    def operand_type(arguments: tuple[types.Type, ...]) -> LanesType | None:
        return next((kind for kind in arguments if kind in emitters), None)

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: object) -> Any:
            kind = operand_type(arguments)
            return (result or kind)(*arguments) if kind else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        kind = operand_type(signature.args)
        assert kind is not None
        vectors = [
            value
            if isinstance(given, LanesType)
            else splat(builder, context.cast(builder, value, given, kind.scalar), LANES)
            for value, given in zip(values, signature.args, strict=True)
        ]
        return emitters[kind](builder, *vectors)

    infer_global(function, types.Function(Template))
    lower_builtin(function, LanesType, types.VarArg(types.Any))(lower)
    lower_builtin(function, types.Number, LanesType, types.VarArg(types.Any))(lower)


def _function(emitters: dict[LanesType, Emit], result: LanesType | None = None) -> Callable[..., Any]:
    """Returns a function of vectors that only compiled code can call."""

    def function(*arguments: Any) -> Any:
        raise TypeError("Vectors exist only in compiled code.")

    _define(function, emitters, result)
    return function


def _float_intrinsic(name: str) -> dict[LanesType, Emit]:
    return {FLOATS: lambda builder, *x: call_llvm(builder, f"llvm.{name}.v{LANES}f32", FLOATS.vector, *x)}


def _comparison(symbol: str) -> dict[LanesType, Emit]:
    return {
        FLOATS: lambda builder, x, y: builder.fcmp_ordered(symbol, x, y),
        INTS: lambda builder, x, y: builder.icmp_signed(symbol, x, y),
    }


def _select_by(symbol: str) -> dict[LanesType, Emit]:
    """Returns emitters of `x if x SYMBOL y else y`."""
    return {
        FLOATS: lambda builder, x, y: builder.select(builder.fcmp_ordered(symbol, x, y), x, y),
        INTS: lambda builder, x, y: builder.select(builder.icmp_signed(symbol, x, y), x, y),
    }


_Builder = ir.IRBuilder
_define(operator.add, {FLOATS: _Builder.fadd, INTS: _Builder.add})
_define(operator.sub, {FLOATS: _Builder.fsub, INTS: _Builder.sub})
_define(operator.mul, {FLOATS: _Builder.fmul})
_define(operator.truediv, {FLOATS: _Builder.fdiv})
_define(operator.and_, {INTS: _Builder.and_, MASK: _Builder.and_})
_define(operator.or_, {INTS: _Builder.or_})
_define(operator.lshift, {INTS: _Builder.shl})
_define(operator.rshift, {INTS: _Builder.ashr})
_define(operator.lt, _comparison("<"), MASK)
_define(operator.gt, _comparison(">"), MASK)

fma = _function(_float_intrinsic("fma"))  # This is x * y + z, rounded once.
sqrt = _function(_float_intrinsic("sqrt"))
absolute = _function(_float_intrinsic("fabs"))
equal = _function(_comparison("=="), MASK)
where = _function({FLOATS: _Builder.select})

# If either operand is NaN, these two return the second.
maximum = _function(_select_by(">"))
minimum = _function(_select_by("<"))

to_floats = _function({INTS: lambda builder, x: builder.sitofp(x, FLOATS.vector)}, FLOATS)
to_shorts = _function({INTS: lambda builder, x: builder.trunc(x, SHORTS.vector)}, SHORTS)
bits = _function({FLOATS: lambda builder, x: builder.bitcast(x, INTS.vector)}, INTS)
from_bits = _function({INTS: lambda builder, x: builder.bitcast(x, FLOATS.vector)}, FLOATS)
