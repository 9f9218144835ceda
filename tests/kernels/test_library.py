"""The kernels' machine code in the cache."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastppl.exporter.cache import cached_bytes
from fastppl.kernels import library
from fastppl.kernels.bridge.session import runnable_target


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_of_many_at_once_one_compiles(cache):
    made = []

    def make():
        made.append(1)
        time.sleep(0.2)
        return b"code"

    with ThreadPoolExecutor(64) as pool:
        assert set(pool.map(lambda _: cached_bytes("kernels/a", make), range(64))) == {b"code"}
    assert made == [1]


@pytest.mark.parametrize("damage", [lambda old: old[:-1], lambda old: old[:-1] + b"?", lambda old: b""])
def test_damaged_code_is_made_again_and_never_loaded(cache, damage):
    cached_bytes("kernels/a", lambda: b"first")
    path = cache / "kernels" / "a"
    path.write_bytes(damage(path.read_bytes()))
    assert cached_bytes("kernels/a", lambda: b"second") == b"second"
    assert cached_bytes("kernels/a", lambda: b"third") == b"second"


def test_a_cache_that_cannot_be_written_costs_time_only(cache):
    cache.write_text("A file is in the way, which stops root too.")
    assert cached_bytes("kernels/a", lambda: b"code") == b"code"


@pytest.mark.skipif(not runnable_target(), reason="This machine cannot run the kernels.")
def test_the_fingerprint_covers_every_source_file_and_the_number_of_lanes(tmp_path, monkeypatch):
    package = shutil.copytree(Path(library.__file__).parent, tmp_path / "kernels")
    monkeypatch.setattr(library, "__file__", str(package / "library.py"))
    fingerprint = library.kernel_fingerprint.__wrapped__
    seen = [fingerprint()]
    for path in package.rglob("*.py"):
        path.write_bytes(path.read_bytes() + b"\n")
        seen.append(fingerprint())
    monkeypatch.setattr(library, "LANES", 2 * library.LANES)
    seen.append(fingerprint())
    assert len(set(seen)) == len(seen)


@pytest.mark.skipif(not runnable_target(), reason="This machine cannot run the kernels.")
@pytest.mark.parametrize(("precision", "loaded"), [("fp32", []), ("int8", ["llvmlite"])])
def test_scoring_never_imports_numba_and_fp32_no_part_of_the_compiler(model, precision, loaded):
    code = f"""
import sys, fastppl
fastppl.Scorer(sys.argv[1], precision={precision!r}, int8_graph="fused").score(["text"])
print([name for name in ("llvmlite", "numba") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code, model], text=True).strip() == str(loaded)
