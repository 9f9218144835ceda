"""The rate of the kernels' bare tile product, with its operands in the first-level cache."""

import ctypes
from collections.abc import Callable

import numpy as np

from .layout import LANES, ROWS
from .library import load_library
from .targets import Target

_STEPS = 192  # A step is four channels, so this is a width of 768.
_REPEATS = 2000


def fused_matmul(target: Target) -> tuple[Callable[[], object], int]:
    """Returns a function that multiplies for about a millisecond without the GIL, and its multiply-adds."""
    address = load_library(target).address("repeat_product")
    repeat = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(address)
    memory = np.random.default_rng(0).integers(0, 64, 4 * LANES * (_STEPS + ROWS + 1), np.uint8)

    def multiply() -> None:
        own = memory.copy()  # The product writes its sums there, so threads that shared it would be slow.
        repeat(own.ctypes.data + -own.ctypes.data % 64, _STEPS, _REPEATS)

    return multiply, _REPEATS * _STEPS * 4 * ROWS * LANES
