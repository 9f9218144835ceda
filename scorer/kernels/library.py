"""Compiles the kernels once for each instruction set, caches the machine code, and loads it.

Numba runs in a process of its own. So a run that finds the code in the cache spends neither the time nor
the memory that Numba takes, and the settings of a program that uses Numba itself do not reach the kernels.
"""

import ctypes
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ..exporter import ModelError
from ..exporter.cache import cached_bytes
from ..exporter.progress import show_elapsed
from .layout import LANES, ROWS
from .targets import Target


class CompileError(ModelError):
    """Numba failed, most likely because it does not suit the installed numpy."""


class Library:
    """The kernels for one target, loaded into this process."""

    def __init__(self, target: Target) -> None:
        from llvmlite import binding

        header, _, object_file = machine_code(target).partition(b"\n")
        self.target = target
        self.parameters: dict[str, list[str]] = json.loads(header)
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Returns the address of the entry point with that name, which for a kernel is its operator's."""
        return int(self._engine.get_function_address(f"fastppl_{name}"))


load_library = cache(Library)


@cache
def machine_code(target: Target) -> bytes:
    """Returns the output of `compiler.py` for `target`, from the cache if it is there."""
    return cached_bytes(f"kernels/{target.name}-{kernel_fingerprint()}", lambda: _compile(target))


@cache
def kernel_fingerprint() -> str:
    """Returns a hash of all that decides the machine code for a target."""
    digest = hashlib.sha256(f"{version('numba')} {version('llvmlite')} {LANES}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _compile(target: Target) -> bytes:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["NUMBA_CPU_NAME"] = target.llvm_cpu
    environment["NUMBA_CPU_FEATURES"] = target.llvm_features
    environment["FASTPPL_KERNEL_TARGET"] = target.name
    # The compiler is to import this very fastppl, and to look for modules only where this process does.
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-P", "-m", f"{__package__}.compiler"]
    with show_elapsed(f"Compiling the int8 kernels for {target.name}"):
        # Numba would read a settings file in the current folder.
        compiler = subprocess.run(command, env=environment, cwd=Path(__file__).parent, capture_output=True)
    if compiler.returncode:
        cause = compiler.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CompileError(f"Numba could not compile the fused int8 kernels ({cause or 'it was killed'}).")
    return compiler.stdout


def fused_matmul(target: Target) -> tuple[Callable[[], object], int]:
    """Returns a function that repeats the bare tile product without the GIL, and its multiply-adds."""
    depth = 192  # A word is four channels, so this is a width of 768. It fits the first-level cache.
    repeats = 2000  # These take about a millisecond.
    address = load_library(target).address("repeat_product")
    repeat = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(address)
    memory = np.random.default_rng(0).integers(0, 64, 4 * LANES * (depth + ROWS + 1), np.uint8)

    def multiply() -> None:
        copy = memory.copy()  # The product writes its sums there, so threads that shared it would be slow.
        repeat(copy.ctypes.data + -copy.ctypes.data % 64, depth, repeats)

    return multiply, repeats * depth * 4 * ROWS * LANES
