"""The instruction sets that the kernels are compiled for, and which of them this CPU has."""

import platform
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Target:
    """An instruction set, and the part of a tile whose sums fit its registers."""

    name: str
    machine: str
    flags: tuple[str, ...]  # Linux's names for the instructions that the CPU must have
    llvm_cpu: str
    llvm_features: str
    register_lanes: int
    rows: int  # A tile is computed this many rows at a time,
    registers: int  # with this many registers of lanes in each row.

    @property
    def zero_point(self) -> int:
        """The code of an activation of zero. x86 multiplies unsigned bytes by signed ones."""
        return 128 if self.machine == "x86_64" else 0


_AVX2 = ("avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# For each kind of machine, the fastest comes first. Without fast-dpwssd, LLVM splits that instruction in two.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "avx512-vnni",
            "x86_64",
            (*_AVX512, "avx512_vnni"),
            "x86-64-v4",
            "+avx512vnni,+fast-dpwssd",
            16,
            8,
            2,
        ),
        Target("avx-vnni", "x86_64", (*_AVX2, "avx_vnni"), "x86-64-v3", "+avxvnni,+fast-dpwssd", 8, 4, 2),
        Target("avx512", "x86_64", _AVX512, "x86-64-v4", "", 16, 8, 2),
        Target("avx2", "x86_64", _AVX2, "x86-64-v3", "", 8, 4, 2),
        Target("arm-dotprod", "aarch64", ("asimddp",), "generic", "+neon,+dotprod", 4, 4, 4),
    )
}

# onnxruntime has products for these matrix and wide-vector instructions, and the kernels do not.
_STOCK_ONLY_FLAGS = frozenset({"amx_int8", "i8mm", "sve", "sme"})


def host_targets() -> list[Target]:
    """Returns the targets whose code can be compiled and run on this machine, the fastest first."""
    return [
        target
        for target in TARGETS.values()
        if target.machine == platform.machine()
        and host_flags().issuperset(target.flags)
        and find_spec("numba")
    ]


def stock_may_be_faster() -> bool:
    """Tells whether onnxruntime's own int8 product has instructions here that the kernels lack."""
    return not host_flags().isdisjoint(_STOCK_ONLY_FLAGS)


@cache
def host_flags() -> frozenset[str]:
    """Returns Linux's names for this CPU's instructions. On other systems there are none."""
    if _CPU_INFO.exists():
        with _CPU_INFO.open() as lines:
            for line in lines:
                if line.startswith(("flags", "Features")):
                    return frozenset(line.partition(":")[2].split())
    return frozenset()
