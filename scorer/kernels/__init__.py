"""The fused int8 operators: kernels that Numba compiles, and the onnxruntime session that runs them."""

from .c_api import OrtError
from .library import kernel_fingerprint
from .session import FusedSession, runnable_target
from .targets import TARGETS, host_features, stock_may_be_faster

__all__ = [
    "TARGETS",
    "FusedSession",
    "OrtError",
    "host_features",
    "kernel_fingerprint",
    "runnable_target",
    "stock_may_be_faster",
]
