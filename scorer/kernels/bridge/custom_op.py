"""Describes an operator to onnxruntime, as the C structure `OrtCustomOp`."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_size_t, c_void_p
from typing import Any

import numpy as np

from ..library import Library
from . import c_api

_VERSION = 16  # This version of the structure is the first whose kernels can report an error.
_LATER_FIELDS = 16  # Later versions have more fields, which are left null.
_ANY_TYPE = 0
_REQUIRED = 0
_VARIADIC = 2

_GETTER = CFUNCTYPE(c_size_t, c_void_p)
_INDEXED_GETTER = CFUNCTYPE(c_size_t, c_void_p, c_size_t)
_CREATE_KERNEL = CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_void_p, POINTER(c_void_p))


class CustomOp:
    """An operator that takes any inputs, which `bind` and the compiled `compute` check.

    `bind` takes the operator's name and a node's `OrtKernelInfo`, and returns what `compute` is later given.
    """

    def __init__(
        self, name: str, outputs: tuple[type, ...], library: Library, bind: Callable[[str, int], int]
    ) -> None:
        c_name = ctypes.create_string_buffer(name.encode())
        output_types = [c_api.ELEMENT_TYPES[np.dtype(dtype)] for dtype in outputs]

        def create_kernel(op: int, api: int, info: int, kernel: Any) -> int | None:
            try:
                kernel[0] = bind(name, info)
            except Exception as error:  # No exception can pass through onnxruntime.
                return c_api.error_status(f"a {name} node is damaged: {error}")
            return None

        # The fields are in the structure's order, and each takes the room of a pointer.
        self._fields: dict[str, Any] = {
            "version": _VERSION,
            "CreateKernel": None,
            "GetName": _GETTER(lambda op: ctypes.addressof(c_name)),
            "GetExecutionProviderType": _GETTER(lambda op: 0),
            "GetInputType": _INDEXED_GETTER(lambda op, index: _ANY_TYPE),
            "GetInputTypeCount": _GETTER(lambda op: 1),
            "GetOutputType": _INDEXED_GETTER(lambda op, index: output_types[index]),
            "GetOutputTypeCount": _GETTER(lambda op: len(output_types)),
            "KernelCompute": None,
            "KernelDestroy": library.address("destroy"),
            "GetInputCharacteristic": _INDEXED_GETTER(lambda op, index: _VARIADIC),
            "GetOutputCharacteristic": _INDEXED_GETTER(lambda op, index: _REQUIRED),
            "GetInputMemoryType": _INDEXED_GETTER(lambda op, index: 0),
            "GetVariadicInputMinArity": _GETTER(lambda op: 2),
            "GetVariadicInputHomogeneity": _GETTER(lambda op: False),
            "GetVariadicOutputMinArity": _GETTER(lambda op: 1),
            "GetVariadicOutputHomogeneity": _GETTER(lambda op: False),
            "CreateKernelV2": _CREATE_KERNEL(create_kernel),
            "KernelComputeV2": library.address("compute"),
        }
        pointers = [ctypes.cast(field, c_void_p) for field in self._fields.values()]
        self.structure = (c_void_p * (len(pointers) + _LATER_FIELDS))(*pointers)
