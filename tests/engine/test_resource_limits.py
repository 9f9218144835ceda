"""Threads and streams follow what the process may use, not what the host has."""

import os
import subprocess
import sys

import pytest

from fastppl import Scorer
from fastppl.exporter.runtime import free_memory
from helpers import written

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and cgroups")


def test_threads_follow_the_affinity(model):
    code = f"import fastppl; print(fastppl.Scorer({str(model)!r}).threads)"
    one = str(min(os.sched_getaffinity(0)))
    assert subprocess.check_output(["taskset", "-c", one, sys.executable, "-c", code]) == b"1\n"


@pytest.fixture
def large_host(tmp_path, monkeypatch):
    """Sets the process's cgroups and their files."""
    monkeypatch.setattr("loky.cpu_count", lambda: 128)
    monkeypatch.setattr("fastppl.exporter.runtime._CGROUPS", tmp_path)

    def confine(membership, files):
        monkeypatch.setattr("fastppl.exporter.runtime._MEMBERSHIP", written(tmp_path / "own", membership))
        for name, content in files.items():
            written(tmp_path / name, f"{content}\n")

    return confine


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 128),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/job", {"other/cpu.max": "400000 100000"}, 128),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": 3000, "cpu/job/cpu.cfs_period_us": 1000}, 3),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 1000}, 128),
    ],
)
def test_threads_follow_the_quota_of_any_enclosing_cgroup(membership, files, threads, model, large_host):
    large_host(membership, files)
    assert Scorer(model).threads == threads


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_memory_limit_leaves_fewer_streams(membership, file, model, large_host):
    for limit, streams in (1 << 60, 4), (1 << 20, 1):
        large_host(membership, {file: limit})
        assert Scorer(model, threads=4)._scheduler.open(4)[1] == streams


@pytest.mark.parametrize(
    ("membership", "file", "stats"),
    [
        ("0::/job/step", "job/memory.max", "anon {0}\nfile {1}\nshmem {0}"),
        (
            "4:memory:/job/step",
            "memory/job/memory.limit_in_bytes",
            "total_rss {0}\ntotal_cache {1}\ntotal_shmem {0}",
        ),
    ],
)
def test_other_processes_count_against_a_memory_limit_and_cached_files_do_not(
    membership, file, stats, large_host
):
    limit, left = 1 << 40, 1 << 20
    others = file.rpartition("/")[0] + "/memory.stat"
    large_host(membership, {file: limit, others: stats.format((limit - left) // 2, limit)})
    assert free_memory() == left
