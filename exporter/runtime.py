"""onnxruntime's settings, and the CPUs and memory that a scheduler or a container leaves to this process."""

from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path, PurePosixPath

import onnxruntime as ort
import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")

ort.disable_telemetry_events()  # This is for a program that imported onnxruntime before fastppl.


def session_options(threads: int, optimize: bool = False) -> ort.SessionOptions:
    """Returns the options that every graph is run with."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Our own graphs are written as they should run; the optimizer's fusions of them are slower.
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
    return options


def cpu_session(
    graph: Path | bytes, threads: int = 1, optimize: bool = False, prepack: bool = True
) -> ort.InferenceSession:
    """Returns a session that runs `graph` on the CPU. To `prepack` is to rearrange its weights for speed."""
    options = session_options(threads, optimize)
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepack)))
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def allowed_cpus() -> int:
    """Returns the number of CPUs that this process's affinity and cgroups allow."""
    from loky import cpu_count  # It knows the affinity, and of quotas only the outermost.

    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([int(cpu_count()), *(ceil(quota / period) for _, (quota, period) in quotas)])


def free_memory() -> int:
    """Returns the bytes that this process may still take, on the host and in its cgroups."""
    limits = [*_limits("", "memory.max"), *_limits("", "memory.high")]
    limits += _limits("memory", "memory.limit_in_bytes")
    left = [limit - _used_memory(cgroup) for cgroup, (limit,) in limits]
    return max(min([psutil.virtual_memory().available, *left]), 0)


def _used_memory(cgroup: Path) -> int:
    """Returns the bytes of all processes in a cgroup. Its page cache is left out, since that gives way."""
    stats = {}
    with suppress(OSError):
        stats = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
    names = ("anon", "shmem") if "anon" in stats else ("total_rss", "total_shmem")
    return max(sum(int(stats.get(name, 0)) for name in names), psutil.Process().memory_info().rss)


def _limits(controller: str, *files: str) -> Iterator[tuple[Path, list[int]]]:
    """Yields our cgroup and each above it, with the numbers in its `files`. Version 2 names no controller."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, own in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            cgroup = PurePosixPath(own.lstrip("/"))
            for folder in (_CGROUPS / controller / level for level in (cgroup, *cgroup.parents)):
                with suppress(OSError, ValueError):  # "max", as -1, stands for no limit.
                    numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
                    if numbers and numbers[0] > 0:
                        yield folder, numbers
