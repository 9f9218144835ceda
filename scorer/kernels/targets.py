"""The instruction sets that the kernels are compiled for, and which of them this CPU has."""

import platform
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec


@dataclass(frozen=True)
class Target:
    """An instruction set, and the part of a tile whose sums fit its registers."""

    name: str
    machine: str
    baseline: str  # LLVM's name for the oldest CPU that the code must run on
    features: tuple[str, ...]  # LLVM's names for the instructions that the CPU must have
    register_lanes: int
    rows: int  # A tile is computed this many rows at a time,
    registers: int  # with this many registers of lanes in each row.

    @property
    def zero_point(self) -> int:
        """The code of an activation of zero. x86 multiplies unsigned bytes by signed ones."""
        return 128 if self.machine == "x86_64" else 0


_AVX2 = ("avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# For each kind of machine, the fastest comes first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512-vnni", "x86_64", "x86-64-v4", (*_AVX512, "avx512vnni"), 16, rows=8, registers=2),
        Target("avx-vnni", "x86_64", "x86-64-v3", (*_AVX2, "avxvnni"), 8, rows=4, registers=2),
        Target("avx512", "x86_64", "x86-64-v4", _AVX512, 16, rows=8, registers=2),
        Target("avx2", "x86_64", "x86-64-v3", _AVX2, 8, rows=4, registers=2),
        Target("arm-dotprod", "aarch64", "generic", ("neon", "dotprod"), 4, rows=4, registers=4),
    )
}

# onnxruntime has products for these matrix and wide-vector instructions, and the kernels do not.
_STOCK_ONLY_FEATURES = frozenset({"amx-int8", "i8mm", "sve", "sme"})


def host_targets() -> list[Target]:
    """Returns the targets whose code runs on this machine, the fastest first."""
    return [
        target
        for target in TARGETS.values()
        if target.machine == platform.machine() and host_features().issuperset(target.features)
    ]


def stock_may_be_faster() -> bool:
    """Tells whether onnxruntime's own int8 product has instructions here that the kernels lack."""
    return not host_features().isdisjoint(_STOCK_ONLY_FEATURES)


@cache
def host_features() -> frozenset[str]:
    """Returns LLVM's names for this CPU's instructions, or none where the kernels cannot be compiled."""
    if sys.platform != "linux" or not find_spec("numba"):
        return frozenset()
    from llvmlite import binding

    return frozenset(name for name, is_present in binding.get_host_cpu_features().items() if is_present)
