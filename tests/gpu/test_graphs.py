"""The graphs built for GPUs, on the CPU provider, against transformers' values."""

import json
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

from configs import CONFIGS, CONTEXT
from fastppl import Scorer
from fastppl.engine.backends.cpu import Session
from fastppl.engine.batches import Batch
from fastppl.exporter import ModelError, export
from fastppl.exporter.probe import mean_error
from fastppl.exporter.runtime import session_options
from helpers import REFERENCE_TEXT, VALUES, make_checkpoint, reference_ids, token_log_probs


@pytest.mark.parametrize("device", ["cuda", "webgpu"])
@pytest.mark.parametrize("name", CONFIGS)
def test_fp32_matches_transformers_and_fp16_is_near(name, device, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.exporter.graph.head.GPU_TILE", 512)
    bundle = export(make_checkpoint(tmp_path, name), tmp_path / "bundle", device=device, precision="fp16")
    ids, expected = reference_ids(), VALUES[name]["unstarted"]
    window, stride, start, nll = VALUES[name]["documents"][-1]
    scorer = Scorer(
        bundle.folder, device="cpu", precision="fp32", window=window, stride=stride, start_token=start
    )
    np.testing.assert_allclose(token_log_probs(scorer, ids), expected, atol=1e-4)
    assert scorer.score([REFERENCE_TEXT])["nll"][0].as_py() == pytest.approx(nll, rel=1e-6)
    session, _ = scorer._scheduler.open(1)
    assert mean_error(lambda inputs: session.run(Batch(**inputs)), [bundle.manifest.probe]) < 2e-5
    half = Session(bundle, "fp16", 1).run(Batch(ids[None, :-1], np.arange(len(ids) - 1), ids[1:]))
    error = np.abs(half - expected).mean()
    assert 1e-5 < error < 0.01 if device == "cuda" else error < 0.002  # WebGPU rounds the weights alone.


def test_fp16_on_webgpu_stores_in_fp16_and_multiplies_in_fp32(model, tmp_path):
    graph = ir.load(export(model, tmp_path, device="webgpu", precision="fp16").graph("fp16")).graph
    casts = [node.inputs[1].producer() for node in graph if node.op_type == "Gemm"]
    types = {(cast.inputs[0].dtype, cast.attributes.get_int("to")) for cast in casts}
    assert types == {(ir.DataType.FLOAT16, ir.DataType.FLOAT)}


def nodes_that_run(graph, length, folder):
    """Returns the names of the nodes that a window of that length passes, in their order."""
    options = session_options(1)
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    ids = np.arange(length)
    session.run(None, vars(Batch(ids[None], ids, ids)))
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["name"].removesuffix("_kernel_time") for event in events if event["cat"] == "Node"]


def test_fp16_on_webgpu_widens_each_matrix_only_when_it_is_needed(model, tmp_path):
    path = export(model, tmp_path / "bundle", device="webgpu", precision="fp16").graph("fp16")
    order = nodes_that_run(path, 3, tmp_path)
    products = [node for node in ir.load(path).graph if node.op_type == "Gemm"]
    gaps = {order.index(node.name) - order.index(node.inputs[1].producer().name) for node in products}
    assert gaps == {1}


def test_fp16_on_cuda_multiplies_in_fp16_and_normalizes_in_fp32(model, tmp_path):
    graph = ir.load(export(model, tmp_path, device="cuda", precision="fp16").graph("fp16")).graph
    products = [node for node in graph if node.op_type == "Gemm"]
    assert {node.inputs[1].dtype for node in products} == {ir.DataType.FLOAT16}
    (after_head,) = products[-1].outputs[0].consumers()
    assert (after_head.op_type, after_head.attributes.get_int("to")) == ("Cast", ir.DataType.FLOAT)
    assert [(output.name, len(output.shape)) for output in graph.outputs] == [("log_probs", 1)]


@pytest.mark.parametrize(("window", "length", "masks"), [(20, 20, 0), (20, 21, 2), (CONTEXT, CONTEXT, None)])
def test_cuda_gets_a_mask_only_for_a_sliding_window_that_is_reached(window, length, masks, tmp_path):
    model = make_checkpoint(tmp_path, "mistral", config={"sliding_window": window})
    path = export(model, tmp_path / "bundle", device="cuda").graph("fp32")
    nodes = ir.load(path).graph.all_nodes()
    masked = {node.name for node in nodes if node.op_type == "Attention" and len(node.inputs) > 3}
    order = nodes_that_run(path, length, tmp_path)
    assert len([name for name in order if name.startswith("Attention")]) == 2
    assert (len(masked.intersection(order)) if masked else None) == masks


def test_a_device_has_its_own_precisions(model, tmp_path):
    with pytest.raises(ModelError, match="no precision 'int8' on cuda"):
        export(model, tmp_path, device="cuda", precision="int8")
