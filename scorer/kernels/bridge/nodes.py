"""One node of a fused graph: what the graph says of it, and the table of arguments for its kernel."""

import ctypes
import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..layout import ARGUMENT, MAX_ARGUMENTS, NODE, Api, Role
from ..library import Library
from . import c_api
from .c_api import Array

Choice = TypeVar("Choice", bound=IntEnum)

_LARGEST_SIZE = 2**30


class NodeError(Exception):
    """A node's attributes or constants are not such as an export writes."""


@dataclass(frozen=True)
class Input:
    """An input that each run computes. It must be [panels, channels, LANES], or the run fails."""

    index: int
    channels: int
    dtype: DTypeLike = np.float32


@dataclass(frozen=True)
class Output:
    """An output of [panels, channels, LANES]."""

    index: int
    channels: int


@dataclass(frozen=True)
class Scratch:
    """An output that no node reads, of which each worker gets its own part."""

    index: int
    channels: int
    channels_per_panel: int = 0


Arguments = dict[str, Input | Output | Scratch | Array | int | float]


class Node:
    """The attributes and constant inputs of a node, each checked as it is read."""

    def __init__(self, info: int, workers: int, zero_point: int, weights: mmap.mmap) -> None:
        self._info = info
        self._weights = weights
        self.workers = workers
        self.zero_point = zero_point
        self.input_count: int = c_api.get(Api.KernelInfo_GetInputCount, info, kind=ctypes.c_size_t)
        self.output_count: int = c_api.get(Api.KernelInfo_GetOutputCount, info, kind=ctypes.c_size_t)

    def size(self, name: str, least: int = 1) -> int:
        """Returns an integer attribute."""
        function = Api.KernelInfoGetAttribute_int64
        value: int = c_api.get(function, self._info, name.encode(), kind=ctypes.c_int64)
        require(least <= value <= _LARGEST_SIZE, f"{name} is {value}")
        return value

    def number(self, name: str) -> float:
        """Returns a float attribute, which must not be negative."""
        function = Api.KernelInfoGetAttribute_float
        value: float = c_api.get(function, self._info, name.encode(), kind=ctypes.c_float)
        require(0 <= value < np.inf, f"{name} is {value}")
        return value

    def choice(self, name: str, choices: type[Choice]) -> Choice:
        """Returns the member of `choices` that a string attribute names."""
        text = ctypes.create_string_buffer(64)
        room = ctypes.c_size_t(len(text))
        c_api.call(Api.KernelInfoGetAttribute_string, self._info, name.encode(), text, ctypes.byref(room))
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
        fits = array.dtype == dtype and array.size > 0 and array.ndim == len(shape)
        fits = fits and all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
        require(fits, f"input {index} is {array.dtype} of shape {list(array.shape)}")
        return array

    def release_constants(self) -> None:
        """Lets go of the pages of the weights' file that have been read. They can still be read again."""
        self._weights.madvise(mmap.MADV_DONTNEED)


def require(condition: bool, fault: str) -> None:
    """Raises NodeError with `fault` unless the condition holds."""
    if not condition:
        raise NodeError(fault)


class BoundNode:
    """A kernel with its arguments, laid out for the compiled `compute`. It keeps their memory alive."""

    def __init__(self, library: Library, kernel: str, node: Node, arguments: Arguments, label: str) -> None:
        names = library.parameters[kernel]
        assert set(names) == set(arguments) and len(names) <= MAX_ARGUMENTS
        self._constants: list[Array] = []
        self._table = np.zeros(len(names), ARGUMENT)
        for row, name in zip(self._table, names, strict=True):
            for field, value in self._fields(node, arguments[name]).items():
                row[field] = value
        self._misfit = ctypes.create_string_buffer(f"an input of {label} does not fit its weights".encode())
        self._node = np.zeros(1, NODE)
        self._node["kernel"] = library.address(kernel)
        self._node["api"] = ctypes.addressof(c_api.api_table().contents)
        self._node["misfit"] = ctypes.addressof(self._misfit)
        self._node["workers"] = node.workers
        self._node["count"] = len(names)
        self._node["arguments"] = self._table.ctypes.data
        self.address: int = self._node.ctypes.data

    def _fields(self, node: Node, argument: object) -> Mapping[str, Any]:
        match argument:
            case Input(index, channels, dtype):
                require(index < node.input_count, f"input {index} is missing")
                element_type = c_api.ELEMENT_TYPES[np.dtype(dtype)]
                return {
                    "role": Role.INPUT,
                    "index": index,
                    "channels": channels,
                    "element_type": element_type,
                }
            case Output() | Scratch():
                require(argument.index < node.output_count, f"output {argument.index} is missing")
                role = Role.OUTPUT if isinstance(argument, Output) else Role.SCRATCH
                return {"role": role, **vars(argument)}
            case np.ndarray():
                # An array that lies in onnxruntime's memory is copied, since that may be let go of.
                array = np.require(argument, requirements=["C_CONTIGUOUS", "OWNDATA"])
                self._constants.append(array)
                return {"value": array.ctypes.data, "shape": (*array.shape, 0, 0)[:3]}
            case float():
                return {"value": np.float64(argument).view(np.int64)}
            case _:
                return {"value": argument}
