import gc
import os
from contextlib import suppress

# numpy reads this at import. Its idle threads would spin, for as long as the tiny models take to export.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

from fastppl import Scorer
from fastppl.kernels.bridge.session import runnable_target
from helpers import make_checkpoint


def pytest_collection_finish():
    """Keeps the garbage collector from going through the modules and the tests again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, worker_id, pytestconfig):
    """A new cache that the workers share. Kernels stay in pytest's own, under a hash of their source."""
    base = tmp_path_factory.getbasetemp()
    cache = (base if worker_id == "master" else base.parent) / "fastppl-cache"
    cache.mkdir(exist_ok=True)
    with suppress(AttributeError, OSError):  # pytest's cache may be off, or another worker was first.
        (cache / "kernels").symlink_to(pytestconfig.cache.mkdir("kernels"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTPPL_CACHE", str(cache))
        yield


def choose_graph(graph, monkeypatch):
    if graph == "fused" and not runnable_target():
        pytest.skip("This machine cannot run the kernels.")
    monkeypatch.setenv("FASTPPL_INT8_GRAPH", graph)


@pytest.fixture(params=["fused", "stock"])
def int8_graph(request, monkeypatch):
    """Runs a test with each int8 graph."""
    choose_graph(request.param, monkeypatch)


@pytest.fixture(params=["fp32", "fused", "stock"])
def precision(request, monkeypatch):
    """Runs a test in fp32, and in int8 with each graph."""
    if request.param == "fp32":
        return "fp32"
    choose_graph(request.param, monkeypatch)
    return "int8"


@pytest.fixture
def quick_sessions(monkeypatch):
    """Spares a test that opens hundreds of fused sessions the search for library pages to give back."""
    monkeypatch.setattr("fastppl.kernels.bridge.session._release_library_pages", lambda: None)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def scorer(model):
    return Scorer(model)
