"""Which int8 graph runs, and that a run keeps to its own."""

import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

from configs import CONFIGS
from fastppl import Scorer, score_corpus
from fastppl.engine.backends import int8_graphs
from fastppl.engine.backends.cpu import FusedSession
from fastppl.engine.batches import pack_end_to_end
from fastppl.errors import DeviceError, UsageError
from fastppl.exporter import ModelError, export
from fastppl.exporter.checksums import write_checksums
from fastppl.kernels.bridge.session import runnable_target
from helpers import fastppl, make_checkpoint, random_texts, rows, write_jsonl

pytestmark = pytest.mark.skipif(not runnable_target(), reason="This machine cannot run the kernels.")

TEXTS = [*random_texts(30, 400), *random_texts(30, 6, seed=1)]


@pytest.fixture(autouse=True)
def no_matrix_instructions(monkeypatch):
    monkeypatch.setattr(int8_graphs, "stock_may_be_faster", lambda: False)


def nll(scorer, texts=TEXTS):
    return scorer.score(texts)["nll"].to_pylist()


def test_the_fused_graph_is_the_default_and_a_pickle_keeps_its_own(model, scorer):
    assert Scorer(model, precision="int8").settings["int8_graph"] == "fused"
    assert scorer.settings["int8_graph"] is None
    stock = Scorer(model, precision="int8", int8_graph="stock")
    assert pickle.loads(pickle.dumps(stock)).int8_graph == "stock"
    with pytest.raises(UsageError, match="fused or stock"):
        Scorer(model, precision="int8", int8_graph="quick")


@pytest.mark.parametrize("name", CONFIGS)
def test_no_bit_of_a_fused_score_depends_on_its_batch_or_threads(name, tmp_path):
    folder = make_checkpoint(tmp_path, name)
    single = Scorer(folder, precision="int8", threads=1)
    alone = [nll(single, [text])[0] for text in TEXTS]
    assert nll(single) == alone
    assert nll(Scorer(folder, precision="int8", threads=3), TEXTS[::-1]) == alone[::-1]
    assert nll(Scorer(folder, precision="int8", threads=3), TEXTS[:1]) == alone[:1]


@pytest.mark.parametrize("options", [{}, {"window": 50, "stride": 7}])
def test_contexts_strides_and_signals_agree_with_fp32(model, options):
    exact, fused = (
        Scorer(model, precision=precision, per_token=True, signals=True, **options).score(TEXTS, TEXTS[::-1])
        for precision in ("fp32", "int8")
    )
    assert fused["token_ids"] == exact["token_ids"]
    errors = np.concatenate(fused["token_logprobs"].to_pylist()) - np.concatenate(
        exact["token_logprobs"].to_pylist()
    )
    assert 0 < np.abs(errors).max() < 0.2
    np.testing.assert_allclose(fused["entropy"], exact["entropy"], atol=0.03)


@pytest.mark.parametrize("graph", ["fused", "stock"])
def test_a_run_keeps_to_its_graph(model, graph, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "in.jsonl", TEXTS)
    monkeypatch.setenv("FASTPPL_INT8_GRAPH", graph)
    score_corpus(model, source, tmp_path / "run", precision="int8", limit=10)
    monkeypatch.setenv("FASTPPL_INT8_GRAPH", "stock" if graph == "fused" else "fused")
    assert (
        f"int8           {graph} graph"
        in fastppl("score", model, source, "--precision", "int8", "-o", tmp_path / "run").stdout
    )
    expected = nll(Scorer(model, precision="int8", int8_graph=graph))
    np.testing.assert_allclose(rows(tmp_path / "run")["nll"], expected, rtol=1e-6)


def test_a_machine_without_the_kernels_runs_the_stock_graph_and_mixes_no_run(model, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "in.jsonl", TEXTS)
    bundle = export(model, tmp_path / "bundle", precision="int8").folder
    score_corpus(bundle, source, tmp_path / "run", limit=10)
    monkeypatch.setattr(int8_graphs, "runnable_target", lambda: None)
    assert score_corpus(bundle, source).settings["int8_graph"] == "stock"
    with pytest.raises(DeviceError, match="needs the fused int8 graph"):
        score_corpus(bundle, source, tmp_path / "run")
    assert len(rows(tmp_path / "run")) == 10


def test_the_graphs_differ_in_a_setting_that_every_release_checks_on_resume(model):
    fused, stock = (Scorer(model, precision="int8", int8_graph=graph) for graph in ("fused", "stock"))
    assert fused.settings["quantization"] != stock.settings["quantization"]


def test_a_broken_numba_costs_speed_only_unless_the_run_is_fused(model, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "in.jsonl", TEXTS)
    bundle = export(model, tmp_path / "bundle", precision="int8").folder
    score_corpus(bundle, source, tmp_path / "run", limit=10)
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs an older numpy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("FASTPPL_CACHE", str(tmp_path / "cache"))

    new = fastppl("score", bundle, source)
    assert (new.returncode, "stock graph" in new.stdout, "older numpy" in new.stderr) == (0, True, True)
    resumed = fastppl("score", bundle, source, "-o", tmp_path / "run")
    assert (resumed.returncode, "This run needs them" in resumed.stderr) == (1, True)


def test_ctrl_c_while_the_graph_loads_frees_nothing_that_is_in_use(model):
    code = """
import gc, os, signal, sys, threading
from fastppl import Scorer
from fastppl.kernels.packing import PackedLinear

def interrupted_fill(*arguments, fill=PackedLinear.fill):
    os.kill(os.getpid(), signal.SIGINT)
    interrupted.wait()
    gc.collect()
    fill(*arguments)
    print("filled")

interrupted = threading.Event()
signal.signal(signal.SIGINT, signal.default_int_handler)
PackedLinear.fill = interrupted_fill
try:
    Scorer(sys.argv[1], precision="int8", int8_graph="fused").load()
except KeyboardInterrupt:
    print("interrupted")
interrupted.set()
"""
    output = subprocess.check_output([sys.executable, "-c", code, model], text=True, timeout=120)
    assert output.split() == ["interrupted", "filled"]


@pytest.mark.parametrize("faster", ["fused", "stock"])
def test_where_the_stock_graph_may_win_both_are_timed_once(faster, tmp_path, monkeypatch):
    model = make_checkpoint(tmp_path, config={"n_inner": {"fused": 72, "stock": 80}[faster]})
    timed, measure = [], int8_graphs._time_window

    def seconds(session, bundle):
        timed.append(measure(session, bundle))
        return 1 if isinstance(session, FusedSession) == (faster == "fused") else 2

    monkeypatch.setattr(int8_graphs, "stock_may_be_faster", lambda: True)
    monkeypatch.setattr(int8_graphs, "_time_window", seconds)
    assert [Scorer(model, precision="int8").int8_graph for _ in range(2)] == [faster, faster]
    assert len(timed) == 2


def test_a_bundle_holds_its_int8_weights_once(model, tmp_path):
    bundle = export(model, tmp_path, precision="int8")

    def int8_weights(fused):
        graph = onnx.load(bundle.graph("int8", fused=fused), load_external_data=False).graph
        return sorted(
            str(tensor) for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8
        )

    assert int8_weights(fused=True) == int8_weights(fused=False)
    kinds = {node.op_type for node in onnx.load(bundle.graph("int8", fused=True)).graph.node}
    assert not kinds & {"Loop", "MatMulIntegerToFloat"}
    assert all(node.domain != "fastppl" for node in onnx.load(bundle.graph("int8")).graph.node)


def damaged_graphs(path):
    """Yields the graph with one change each: to each attribute and input of the first node of each kind."""
    whole = onnx.load(path, load_external_data=False)
    firsts = {
        node.op_type: place for place, node in reversed(list(enumerate(whole.graph.node))) if node.domain
    }
    for place in firsts.values():
        node = whole.graph.node[place]
        for index in range(min(len(node.input), 10)):
            for other in ("positions", node.input[index - 1]):
                model = copy.deepcopy(whole)
                model.graph.node[place].input[index] = other
                yield model
        for index, attribute in enumerate(node.attribute):
            for value in (-1, 0, attribute.i + 1, 2**30, 2**40) if attribute.type == attribute.INT else ():
                model = copy.deepcopy(whole)
                model.graph.node[place].attribute[index].i = value
                yield model


def rewritten(bundle, graph):
    path = bundle.graph("int8", fused=True)
    path.write_bytes(graph.SerializeToString())
    manifest = json.loads((bundle.folder / "fastppl.json").read_bytes())
    manifest["files"][path.name] = path.stat().st_size
    (bundle.folder / "fastppl.json").write_text(json.dumps(manifest))
    write_checksums(bundle.folder)
    return Scorer(bundle.folder)


@pytest.mark.usefixtures("quick_sessions")
def test_a_damaged_graph_is_refused_when_it_opens_or_else_runs_within_its_memory(tmp_path):
    bundle = export(make_checkpoint(tmp_path / "model", "qwen3"), tmp_path / "bundle", precision="int8")
    outcomes = []
    for graph in damaged_graphs(bundle.graph("int8", fused=True)):
        scorer = rewritten(bundle, graph)
        try:
            scorer.load()
        except ModelError as error:
            assert "export again" in str(error)
            outcomes.append("refused")
        else:
            outcomes.append(len(scorer.score(TEXTS[:3])))
    assert set(outcomes) == {"refused", 3}
    assert outcomes.count("refused") > 0.75 * len(outcomes)


def test_a_start_token_that_is_not_the_graphs_own_is_refused_when_the_session_opens(model, tmp_path):
    export(model, tmp_path, precision="int8")
    manifest = json.loads((tmp_path / "fastppl.json").read_bytes())
    manifest["start_token"] ^= 1
    (tmp_path / "fastppl.json").write_text(json.dumps(manifest))
    write_checksums(tmp_path)
    with pytest.raises(ModelError, match="export again"):
        Scorer(tmp_path).load()


@pytest.mark.parametrize("change", ["swapped", "longer", "moved"])
def test_weights_that_do_not_fit_are_refused_when_the_session_opens(model, change, tmp_path):
    bundle = export(model, tmp_path, precision="int8")
    graph = onnx.load(bundle.graph("int8", fused=True), load_external_data=False)
    name = next(node for node in graph.graph.node if node.op_type == "ActivatedLinear").input[3]
    weight = next(tensor for tensor in graph.graph.initializer if tensor.name == name)
    if change == "moved":
        next(entry for entry in weight.external_data if entry.key == "offset").value = str(2**33)
    else:
        weight.dims[:] = weight.dims[::-1] if change == "swapped" else [10**6, weight.dims[1]]
    with pytest.raises(ModelError, match="cannot load"):
        rewritten(bundle, graph).load()


@pytest.mark.parametrize("long_from", [None, 65])
@pytest.mark.parametrize("streams", [1, 8])
def test_packing_places_each_window_once_within_the_budget(streams, long_from):
    lengths = np.random.default_rng(0).choice([1, 2, 3, 30, 65, 66, 200, 513, 900], 300)
    batches = pack_end_to_end(lengths, 512, streams, long_from)
    assert sorted(np.concatenate(batches)) == list(range(300))
    for batch in batches:
        assert (lengths[batch] - 1).sum() <= max(512, lengths[batch].max() + 31)
        assert len(set(lengths[batch] > (long_from or 0))) == 1
