"""Describes the operators to onnxruntime, as the C structure `OrtCustomOp`."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_size_t, c_void_p
from typing import Any

import numpy as np

from ..operators import Operator
from . import c_api

_VERSION = 16  # This version of the structure is the first whose kernels can report an error.
_ANY_TYPE = 0
_REQUIRED, _VARIADIC = 0, 2

_GETTER = CFUNCTYPE(c_size_t, c_void_p)
_INDEXED_GETTER = CFUNCTYPE(c_size_t, c_void_p, c_size_t)
_CREATE_KERNEL = CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_void_p, POINTER(c_void_p))


class CustomOp(ctypes.Structure):
    """The fields of `OrtCustomOp`. Those that are left null are optional, or of later versions."""

    _fields_ = (
        ("version", ctypes.c_uint32),
        ("CreateKernel", c_void_p),
        ("GetName", _GETTER),
        ("GetExecutionProviderType", _GETTER),
        ("GetInputType", _INDEXED_GETTER),
        ("GetInputTypeCount", _GETTER),
        ("GetOutputType", _INDEXED_GETTER),
        ("GetOutputTypeCount", _GETTER),
        ("KernelCompute", c_void_p),
        ("KernelDestroy", c_void_p),
        ("GetInputCharacteristic", _INDEXED_GETTER),
        ("GetOutputCharacteristic", _INDEXED_GETTER),
        ("GetInputMemoryType", _INDEXED_GETTER),
        ("GetVariadicInputMinArity", _GETTER),
        ("GetVariadicInputHomogeneity", _GETTER),
        ("GetVariadicOutputMinArity", _GETTER),
        ("GetVariadicOutputHomogeneity", _GETTER),
        ("CreateKernelV2", _CREATE_KERNEL),
        ("KernelComputeV2", c_void_p),
        ("later", c_void_p * 16),
    )


def custom_op(
    name: str, operator: Operator, bind: Callable[[int], int], compute: int, destroy: int
) -> CustomOp:
    """Returns the description of an operator that takes any inputs, which `bind` and `compute` check.

    `bind` takes a node's `OrtKernelInfo`, and returns what `compute` and `destroy` are later given for it.
    """
    text = ctypes.create_string_buffer(name.encode())

    def create_kernel(op: int, api: int, info: int, kernel: Any) -> int | None:
        try:
            kernel[0] = bind(info)
        except Exception as error:  # No exception can pass through onnxruntime.
            return c_api.error_status(f"a {name} node is damaged: {error}")
        return None

    return CustomOp(
        version=_VERSION,
        GetName=_GETTER(lambda op: ctypes.addressof(text)),
        GetExecutionProviderType=_GETTER(lambda op: 0),
        GetInputType=_INDEXED_GETTER(lambda op, index: _ANY_TYPE),
        GetInputTypeCount=_GETTER(lambda op: 1),
        GetOutputType=_INDEXED_GETTER(
            lambda op, index: c_api.ELEMENT_TYPES[np.dtype(operator.outputs[index])]
        ),
        GetOutputTypeCount=_GETTER(lambda op: len(operator.outputs)),
        KernelDestroy=destroy,
        GetInputCharacteristic=_INDEXED_GETTER(lambda op, index: _VARIADIC),
        GetOutputCharacteristic=_INDEXED_GETTER(lambda op, index: _REQUIRED),
        GetInputMemoryType=_INDEXED_GETTER(lambda op, index: 0),
        GetVariadicInputMinArity=_GETTER(lambda op: 2),
        GetVariadicInputHomogeneity=_GETTER(lambda op: False),
        GetVariadicOutputMinArity=_GETTER(lambda op: 1),
        GetVariadicOutputHomogeneity=_GETTER(lambda op: False),
        CreateKernelV2=_CREATE_KERNEL(create_kernel),
        KernelComputeV2=compute,
    )
