"""How functions are declared to Numba, and the target that they are compiled for.

Compiled code must not allocate, raise or call Numba's runtime, since it is loaded without Numba.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

from .. import layout
from ..targets import TARGETS

TARGET = TARGETS[os.environ["FASTPPL_KERNEL_TARGET"]]
_jit = partial(numba.njit, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiles `function` once, for all its callers."""
    return cast(Function, _jit(function, forceinline=False))  # If unset, it would follow the caller's.


def inline(function: Function) -> Function:
    """Compiles `function` into each of its callers."""
    return cast(Function, _jit(function, forceinline=True))


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of `typer`, which returns a signature and the emitter of its instructions."""
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=True)(typer))


ceil_div = inline(layout.ceil_div)
