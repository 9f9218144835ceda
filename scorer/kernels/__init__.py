"""The fused int8 operators: kernels that Numba compiles, and the onnxruntime session that runs them."""

from .bridge.c_api import OrtError
from .bridge.session import KernelSession, runnable_target
from .ceiling import fused_matmul
from .library import CompileError, kernel_fingerprint, machine_code
from .targets import TARGETS, host_flags, stock_may_be_faster

__all__ = [
    "TARGETS",
    "CompileError",
    "KernelSession",
    "OrtError",
    "fused_matmul",
    "host_flags",
    "kernel_fingerprint",
    "machine_code",
    "runnable_target",
    "stock_may_be_faster",
]
