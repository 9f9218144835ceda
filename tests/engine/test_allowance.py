"""Threads follow what the process may use, not what the host has."""

import builtins
import io
import os
import subprocess
import sys

import pytest

from fastppl import Scorer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and cgroups")


def test_threads_follow_the_affinity(model):
    code = f"import fastppl; print(fastppl.Scorer({str(model)!r}).threads)"
    one = str(min(os.sched_getaffinity(0)))
    assert subprocess.check_output(["taskset", "-c", one, sys.executable, "-c", code]) == b"1\n"


def test_threads_follow_a_containers_quota_on_a_large_host(model, monkeypatch):
    quota, real_open, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(128)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    for content, threads in (("max 100000", 128), ("150000 100000", 2)):

        def opened(path, *others, content=content, **options):
            return io.StringIO(content) if path == quota else real_open(path, *others, **options)

        monkeypatch.setattr(builtins, "open", opened)
        assert Scorer(model).threads == threads
