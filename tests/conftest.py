import pytest

from fastppl import Scorer
from fastppl.kernels.bridge.session import runnable_target
from helpers import make_checkpoint


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTPPL_CACHE", str(tmp_path_factory.mktemp("cache")))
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


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def scorer(model):
    return Scorer(model)
