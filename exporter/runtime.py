"""How onnxruntime is to run our graphs.

What this process may use, which under a scheduler or in a container is less than the host has.
"""

from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path, PurePosixPath

import onnxruntime as ort
import psutil

ort.disable_telemetry_events()  # For a program that imported onnxruntime before fastppl.


def session_options(threads: int, optimize: bool = False) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Our own graphs are written as they should run; the optimizer's fusions of them are slower.
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
    return options


_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cpus() -> int:
    from loky import cpu_count  # It knows the affinity, and of quotas only the outermost.

    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([int(cpu_count()), *(ceil(quota / period) for _, (quota, period) in quotas)])


def free_memory() -> int:
    """In bytes."""
    files = ("", "memory.max"), ("", "memory.high"), ("memory", "memory.limit_in_bytes")
    left = [limit - _held(group) for each in files for group, (limit,) in _limits(*each)]
    return max(min([psutil.virtual_memory().available, *left]), 0)


def _held(group: Path) -> int:
    """By all the processes in a cgroup. Its cache of files is left out, since that gives way."""
    stats = {}
    with suppress(OSError):
        stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
    names = ("anon", "shmem") if "anon" in stats else ("total_rss", "total_shmem")
    return max(sum(int(stats.get(name, 0)) for name in names), psutil.Process().memory_info().rss)


def _limits(controller: str, *files: str) -> Iterator[tuple[Path, list[int]]]:
    """Our cgroup and each above it, with the numbers in its `files`. Version 2 names no controller."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, own in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            group = PurePosixPath(own.lstrip("/"))
            for folder in (_CGROUPS / controller / each for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # "max", as -1, stands for no limit.
                    numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
                    if numbers and numbers[0] > 0:
                        yield folder, numbers
