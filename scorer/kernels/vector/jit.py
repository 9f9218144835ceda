"""How functions are declared to Numba, and the target that they are compiled for.

Compiled code must not allocate, raise or call Numba's runtime, since it is loaded without Numba.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types

from ..layout import LANES
from ..targets import TARGETS
from .lanes import FLOATS, INTS, splat

TARGET = TARGETS[os.environ["FASTPPL_KERNEL_TARGET"]]

Function = TypeVar("Function", bound=Callable[..., Any])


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
