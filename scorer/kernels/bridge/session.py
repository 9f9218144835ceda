"""An onnxruntime session that has the fused operators."""

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from ...exporter.bundle import FUSED_DOMAIN, STOP_INPUT
from ..layout import Api
from ..library import load_library
from ..operators import OPERATORS
from ..targets import Target, host_targets
from . import c_api
from .c_api import Array, OrtError
from .custom_op import CustomOp
from .nodes import BoundNode, Node

_NO_OPTIMIZATION = 0


def runnable_target() -> Target | None:
    """Returns the fastest target for this machine, or None if it cannot run the fused operators."""
    return next(iter(host_targets()), None) if c_api.library_path() else None


class KernelSession:
    """Runs a graph whose weights are in the file `weights`. Any number of threads may call `run` at once.

    Each call uses `threads` threads. With `profile`, onnxruntime writes its timings to a file of that prefix.
    """

    def __init__(
        self, graph: Path, weights: Path, target: Target, threads: int, profile: Path | None = None
    ) -> None:
        resources = ExitStack()
        weakref.finalize(self, resources.close).atexit = False  # A stream may still be running at exit.
        loader = _Loader(target, threads, weights)

        def load() -> None:
            # This refers to `self`, so `resources` stays open even if Ctrl-C ends the wait for this thread.
            self._session = loader.load(graph, profile, resources)

        # onnxruntime calls back into Python as it loads. On the main thread Ctrl-C would be raised inside
        # such a callback, where it is lost and leaves onnxruntime with a half-made answer.
        executor = ThreadPoolExecutor(1)
        try:
            executor.submit(load).result()
        finally:
            loader.abandoned.set()
            executor.shutdown(wait=False)
        _release_library_pages()

    def run(
        self, outputs: Sequence[str], inputs: Mapping[str, Array], stop: Array | None = None
    ) -> list[Array]:
        """Returns the named outputs of the graph, as `InferenceSession.run` does.

        `stop` is one int32. Once another thread sets it, the kernels skip their work and the call fails.
        """
        stop_flag = np.zeros(1, np.int32) if stop is None else stop
        arrays = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        arrays[STOP_INPUT] = stop_flag.reshape(1, 1, 1)
        values = (ctypes.c_void_p * len(arrays))()
        results = (ctypes.c_void_p * len(outputs))()
        try:
            for index, array in enumerate(arrays.values()):
                values[index] = c_api.as_value(array)
            feed = _c_strings(arrays), values, len(values)
            c_api.call(Api.Run, self._session, None, *feed, _c_strings(outputs), len(results), results)
            if stop_flag[0]:
                raise OrtError("the run was stopped")
            return [c_api.as_array(result).copy() for result in results if result]
        finally:
            for value in filter(None, [*values, *results]):
                c_api.release(Api.ReleaseValue, value)


def _c_strings(names: Collection[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(names))(*map(os.fsencode, names))


def _release_library_pages() -> None:
    """Releases the code that only loading needs. Linux maps a page again if it is needed.

    The libraries' other pages stay, since the dynamic linker has written to some of them.
    """
    for mapping in psutil.Process().memory_maps(grouped=False):
        is_code = mapping.perms.startswith("r-x")
        if is_code and Path(mapping.path).name.startswith(("libllvmlite", "libonnxruntime")):
            start = ctypes.c_void_p(int(mapping.addr.partition("-")[0], 16))
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(mapping.size), mmap.MADV_DONTNEED)


class _Loader:
    """Opens one session, and owns all that onnxruntime points to while that lives."""

    def __init__(self, target: Target, threads: int, weights: Path) -> None:
        self._library = load_library(target)
        _release_library_pages()
        self._threads = threads
        self._weights_name = weights.name
        if not weights.stat().st_size:
            raise OrtError(f"{weights.name} is empty")
        with weights.open("rb") as file:
            self._weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._nodes: list[BoundNode] = []
        self.abandoned = threading.Event()

    def load(self, graph: Path, profile: Path | None, resources: ExitStack) -> int:
        """Returns the session. `resources` releases it."""
        resources.callback(self._nodes.clear)
        resources.callback(self._weights.close)
        custom_ops: list[CustomOp] = []
        resources.callback(custom_ops.clear)
        domain = c_api.get(Api.CreateCustomOpDomain, FUSED_DOMAIN.encode())
        resources.callback(c_api.release, Api.ReleaseCustomOpDomain, domain)
        for name, operator in OPERATORS.items():
            custom_ops.append(CustomOp(name, operator.outputs, self._library, self._bind))
            c_api.call(Api.CustomOpDomain_Add, domain, custom_ops[-1].structure)
        options = c_api.get(Api.CreateSessionOptions)
        resources.callback(c_api.release, Api.ReleaseSessionOptions, options)
        c_api.call(Api.AddCustomOpDomain, options, domain)
        # These match `session_options` of the exporter, which gives their reasons.
        c_api.call(Api.SetIntraOpNumThreads, options, self._threads)
        c_api.call(Api.SetSessionLogSeverityLevel, options, c_api.LOG_FATAL_ONLY)
        c_api.call(Api.SetSessionGraphOptimizationLevel, options, _NO_OPTIMIZATION)
        c_api.call(Api.DisableMemPattern, options)
        if profile:
            c_api.call(Api.EnableProfiling, options, os.fsencode(profile))
        self._share_weights(options)
        session = int(c_api.get(Api.CreateSession, c_api.environment(), os.fsencode(graph), options))
        resources.callback(c_api.release, Api.ReleaseSession, session)
        return session

    def _share_weights(self, options: int) -> None:
        """Has onnxruntime read the weights through our mapping, whose pages we can then release."""
        name = _c_strings([self._weights_name])
        address = (ctypes.c_void_p * 1)(np.frombuffer(self._weights, np.uint8).ctypes.data)
        size = (ctypes.c_size_t * 1)(len(self._weights))
        c_api.call(Api.AddExternalInitializersFromFilesInMemory, options, name, address, size, 1)
        setting = b"session.use_external_initializer_file_buffers_directly"
        c_api.call(Api.AddSessionConfigEntry, options, setting, b"1")

    def _bind(self, name: str, info: int) -> int:
        """Prepares the arguments of a node of the operator `name`, and returns the address of its NODE."""
        if self.abandoned.is_set():
            raise InterruptedError
        node = Node(info, self._threads, self._library.target.zero_point, self._weights)
        with np.errstate(all="ignore"):  # Weights that are not numbers give rows of `error` later.
            arguments = OPERATORS[name].arguments(node)
        bound = BoundNode(self._library, name, arguments, self._threads)
        self._nodes.append(bound)
        node.release_constants()  # The bound node has its own copies.
        return bound.address
