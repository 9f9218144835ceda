"""One node of a fused graph: what the graph says of it, and the table of arguments for its kernel."""

import ctypes
import mmap
from enum import IntEnum

import numpy as np
from numpy.typing import DTypeLike

from ..layout import ARGUMENT, MAX_ARGUMENTS, NODE, Api, Role
from ..library import Library
from . import c_api
from .c_api import Array

Row = dict[str, int | tuple[int, ...]]  # These are the fields of one ARGUMENT that are not zero.
Arguments = dict[str, Row | Array | int | float]  # These are a kernel's arguments, by their names.

_LARGEST_SIZE = 2**30


def require(condition: bool, fault: str) -> None:
    """Raises ValueError with `fault` unless the condition holds, as it does for every exported node."""
    if not condition:
        raise ValueError(fault)


class Node:
    """The attributes, inputs and outputs of a node, each checked as it is read."""

    def __init__(self, info: int, workers: int, zero_point: int, weights: mmap.mmap) -> None:
        self._info = info
        self._weights = weights
        self.workers = workers
        self.zero_point = zero_point
        self.input_count: int = c_api.get(Api.KernelInfo_GetInputCount, info, kind=ctypes.c_size_t)
        self._output_count: int = c_api.get(Api.KernelInfo_GetOutputCount, info, kind=ctypes.c_size_t)

    def size(self, name: str, minimum: int = 1) -> int:
        """Returns an integer attribute."""
        function = Api.KernelInfoGetAttribute_int64
        value: int = c_api.get(function, self._info, name.encode(), kind=ctypes.c_int64)
        require(minimum <= value <= _LARGEST_SIZE, f"{name} is {value}")
        return value

    def number(self, name: str) -> float:
        """Returns a float attribute, which must not be negative."""
        function = Api.KernelInfoGetAttribute_float
        value: float = c_api.get(function, self._info, name.encode(), kind=ctypes.c_float)
        require(0 <= value < np.inf, f"{name} is {value}")
        return value

    def choice(self, name: str, choices: type[IntEnum]) -> IntEnum:
        """Returns the member of `choices` that a string attribute names."""
        text = ctypes.create_string_buffer(64)
        length = ctypes.c_size_t(len(text))
        c_api.call(Api.KernelInfoGetAttribute_string, self._info, name.encode(), text, ctypes.byref(length))
        value = text.value.decode(errors="replace").upper()
        require(value in choices.__members__, f"{name} is {value}")
        return choices[value]

    def constant(self, index: int, dtype: DTypeLike, *shape: int | None) -> Array:
        """Returns a constant input of that shape, in which None stands for any length but 0."""
        require(index < self.input_count, f"input {index} is missing")
        is_constant = ctypes.c_int()
        value = c_api.get(Api.KernelInfoGetConstantInput_tensor, self._info, index, ctypes.byref(is_constant))
        require(bool(is_constant.value and value), f"input {index} is not a constant")
        array = c_api.as_array(value)
        fault = f"input {index} is {array.dtype} of shape {list(array.shape)}"
        require(array.dtype == dtype and array.size > 0 and array.ndim == len(shape), fault)
        require(all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)), fault)
        return array

    def input(self, index: int, channels: int, dtype: DTypeLike = np.float32) -> Row:
        """Describes an input that each run computes. The run fails unless it is [panels, channels, LANES]."""
        require(index < self.input_count, f"input {index} is missing")
        element_type = c_api.ELEMENT_TYPES[np.dtype(dtype)]
        return {"role": Role.INPUT, "index": index, "channels": channels, "element_type": element_type}

    def output(self, index: int, channels: int) -> Row:
        """Describes an output of [panels, channels, LANES]."""
        require(index < self._output_count, f"output {index} is missing")
        return {"role": Role.OUTPUT, "index": index, "channels": channels}

    def scratch(self, index: int, channels: int, channels_per_panel: int = 0) -> Row:
        """Describes an output that no node reads, of which each worker gets its own part."""
        return self.output(index, channels) | {"role": Role.SCRATCH, "channels_per_panel": channels_per_panel}

    def release_constants(self) -> None:
        """Releases the pages of the weights' file that have been read. They can still be read again."""
        self._weights.madvise(mmap.MADV_DONTNEED)


class BoundNode:
    """An operator's kernel and arguments, laid out for the compiled `compute`. It owns their memory."""

    def __init__(self, library: Library, operator: str, arguments: Arguments, workers: int) -> None:
        names = library.parameters[operator]
        assert set(names) == set(arguments), (
            f"{operator} and its kernel differ in {set(names) ^ set(arguments)}"
        )
        assert len(names) <= MAX_ARGUMENTS
        self._constants: list[Array] = []
        self._table = np.zeros(len(names), ARGUMENT)
        for row, name in zip(self._table, names, strict=True):
            for field, value in self._as_row(arguments[name]).items():
                row[field] = value
        self._error = ctypes.create_string_buffer(f"an input of {operator} does not fit its weights".encode())
        self._node = np.zeros(1, NODE)
        self._node["kernel"] = library.address(operator)
        self._node["api"] = ctypes.addressof(c_api.api_table().contents)
        self._node["shape_error"] = ctypes.addressof(self._error)
        self._node["workers"] = workers
        self._node["argument_count"] = len(names)
        self._node["arguments"] = self._table.ctypes.data
        self.address: int = self._node.ctypes.data

    def _as_row(self, argument: Row | Array | int | float) -> Row:
        match argument:
            case dict():
                return argument
            case np.ndarray():
                # An array that lies in onnxruntime's memory is copied, since that may be released.
                array = np.require(argument, requirements=["C_CONTIGUOUS", "OWNDATA"])
                self._constants.append(array)
                return {"value": array.ctypes.data, "shape": (*array.shape, 0, 0)[:3]}
            case float():
                return {"value": int(np.float64(argument).view(np.int64))}
            case _:
                return {"value": argument}
