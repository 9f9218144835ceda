"""onnxruntime's C API, through the shared library that its wheel ships.

Python's `InferenceSession` takes custom operators only from a shared library of their own, which would need
a C compiler. The C API takes them as plain function pointers.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ..layout import API_VERSION, ORT_FAIL, Api

Array = NDArray[Any]

# These are ONNX's numbers for the types of elements.
ELEMENT_TYPES = {np.dtype(kind): number for kind, number in (("f4", 1), ("i1", 3), ("i4", 6), ("i8", 7))}
_DTYPES = {number: dtype for dtype, number in ELEMENT_TYPES.items()}
LOG_FATAL_ONLY = 4


class OrtError(Exception):
    """A function of onnxruntime failed."""


@cache
def library_path() -> Path | None:
    """Returns the path of onnxruntime's shared library, or None for a build that has none."""
    return next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so*"), None)


@cache
def api_table() -> Any:
    """Returns the table `OrtApi`, as a pointer to its functions' addresses."""
    library = ctypes.CDLL(str(library_path()))
    library.OrtGetApiBase.restype = POINTER(c_void_p)
    return CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32)(library.OrtGetApiBase()[0])(API_VERSION)


def _invoke(function: Api, result: Any, *arguments: Any) -> Any:
    """Calls a function whose arguments are all pointers or integers. ctypes releases the GIL meanwhile."""
    return CFUNCTYPE(result, *[c_void_p] * len(arguments))(api_table()[function])(*arguments)


def call(function: Api, *arguments: Any) -> None:
    """Calls a function that returns a status, and raises OrtError if that reports one."""
    status = _invoke(function, c_void_p, *arguments)
    if status:
        message = _invoke(Api.GetErrorMessage, c_char_p, status).decode(errors="replace")
        release(Api.ReleaseStatus, status)
        raise OrtError(message)


def get(function: Api, *arguments: Any, kind: Any = c_void_p) -> Any:
    """Calls a function whose last parameter takes its result, and returns that."""
    result = kind()
    call(function, *arguments, byref(result))
    return result.value


def release(function: Api, handle: int) -> None:
    """Calls one of the functions that free an object."""
    _invoke(function, None, handle)


def error_status(message: str) -> int:
    """Returns a status with which a callback tells onnxruntime that it failed."""
    return int(_invoke(Api.CreateStatus, c_void_p, ORT_FAIL, message.encode(errors="replace")))


@cache
def environment() -> int:
    """Returns the process's `OrtEnv`. It and its telemetry are separate from the Python module's."""
    handle = int(get(Api.CreateEnv, LOG_FATAL_ONLY, b"fastppl"))
    call(Api.DisableTelemetryEvents, handle)
    return handle


@cache
def _cpu_memory() -> int:
    return int(get(Api.CreateCpuMemoryInfo, 0, 0))


def as_value(array: Array) -> int:
    """Returns an `OrtValue` over a contiguous array's memory. The caller releases it."""
    shape = (c_int64 * array.ndim)(*array.shape)
    tensor = array.ctypes.data, array.nbytes, shape, array.ndim, ELEMENT_TYPES[array.dtype]
    return int(get(Api.CreateTensorWithDataAsOrtValue, _cpu_memory(), *tensor))


def as_array(value: int) -> Array:
    """Returns an array over an `OrtValue`'s memory, which is valid for as long as that is."""
    element_type = c_int()
    lengths = POINTER(c_int64)()
    function = Api.GetTensorElementTypeAndShapeDataReference
    rank = get(function, value, byref(element_type), byref(lengths), kind=c_size_t)
    if element_type.value not in _DTYPES:
        raise OrtError(f"a tensor has elements of ONNX's type {element_type.value}")
    shape = tuple(lengths[axis] for axis in range(rank))
    dtype = _DTYPES[element_type.value]
    if 0 in shape:
        return np.empty(shape, dtype)
    memory = ctypes.c_byte * (dtype.itemsize * int(np.prod(shape)))
    content = memoryview(memory.from_address(get(Api.GetTensorMutableData, value)))
    return np.frombuffer(content, dtype).reshape(shape)
