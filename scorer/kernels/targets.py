"""The instruction sets that the kernels are compiled for, and which of them this CPU has."""

import platform
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Target:
    """An instruction set, and the part of a tile whose sums fit its registers."""

    name: str
    machine: str
    flags: tuple[str, ...]  # These are Linux's names for the instructions that the CPU must have.
    llvm_cpu: str
    llvm_features: str
    register_lanes: int
    rows: int  # A tile is computed this many rows at a time,
    registers: int  # with this many registers of lanes in each row.

    @property
    def zero_point(self) -> int:
        """The code of an activation of zero. x86 multiplies unsigned bytes by signed ones."""
        return 128 if self.machine == "x86_64" else 0


_AVX2 = Target(
    name="avx2",
    machine="x86_64",
    flags=("avx2", "fma", "bmi2"),
    llvm_cpu="x86-64-v3",
    llvm_features="",
    register_lanes=8,
    rows=4,
    registers=2,
)
_AVX512 = replace(
    _AVX2,
    name="avx512",
    flags=(*_AVX2.flags, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    llvm_cpu="x86-64-v4",
    register_lanes=16,
    rows=8,
)
_ARM = Target(
    name="arm-dotprod",
    machine="aarch64",
    flags=("asimddp",),
    llvm_cpu="generic",
    llvm_features="+neon,+dotprod",
    register_lanes=4,
    rows=4,
    registers=4,
)


def _with_vnni(base: Target, name: str, flag: str, llvm_feature: str) -> Target:
    # Without fast-dpwssd, LLVM would split VNNI's int16 instruction in two.
    return replace(base, name=name, flags=(*base.flags, flag), llvm_features=f"+{llvm_feature},+fast-dpwssd")


# For each kind of machine, the fastest comes first.
TARGETS = {
    target.name: target
    for target in (
        _with_vnni(_AVX512, "avx512-vnni", flag="avx512_vnni", llvm_feature="avx512vnni"),
        _with_vnni(_AVX2, "avx-vnni", flag="avx_vnni", llvm_feature="avxvnni"),
        _AVX512,
        _AVX2,
        _ARM,
    )
}

# onnxruntime has products for these matrix and wide-vector instructions, and the kernels do not.
_STOCK_ONLY_FLAGS = frozenset({"amx_int8", "i8mm", "sve", "sme"})


def host_targets() -> list[Target]:
    """Returns the targets whose code can be compiled and run on this machine, the fastest first."""
    if not find_spec("numba"):
        return []
    native = [target for target in TARGETS.values() if target.machine == platform.machine()]
    return [target for target in native if host_flags().issuperset(target.flags)]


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
