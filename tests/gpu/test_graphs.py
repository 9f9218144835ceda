"""The graphs built for GPUs, on the CPU provider, against transformers' values."""

import numpy as np
import onnx_ir as ir
import pytest

from configs import CONFIGS
from fastppl import Scorer
from fastppl.engine.batches import Batch
from fastppl.engine.session import Session
from fastppl.exporter import ModelError, export, mean_error
from helpers import REFERENCE_TEXT, VALUES, make_checkpoint, reference_ids, token_log_probs


@pytest.mark.parametrize("device", ["cuda", "webgpu"])
@pytest.mark.parametrize("name", CONFIGS)
def test_fp32_matches_transformers_and_fp16_is_near(name, device, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.exporter.head.GPU_TILE", 512)
    bundle = export(make_checkpoint(tmp_path, name), tmp_path / "bundle", device=device, precision="fp16")
    ids, expected = reference_ids(), VALUES[name]["unstarted"]
    window, stride, start, nll = VALUES[name]["documents"][-1]
    scorer = Scorer(
        bundle.folder, device="cpu", precision="fp32", window=window, stride=stride, start_token=start
    )
    np.testing.assert_allclose(token_log_probs(scorer, ids), expected, atol=1e-4)
    assert scorer.score([REFERENCE_TEXT])["nll"][0].as_py() == pytest.approx(nll, rel=1e-6)
    session, _ = scorer._streams.open(1)
    assert mean_error(lambda inputs: session.run(Batch(**inputs)), [bundle.manifest.probe]) < 2e-5
    half = Session(bundle.graph("fp16"), 1).run(Batch(ids[None, :-1], np.arange(len(ids) - 1), ids[1:]))
    assert 1e-5 < np.abs(half - expected).mean() < 0.01


@pytest.mark.parametrize("device", ["cuda", "webgpu"])
def test_fp16_multiplies_in_fp16_and_normalizes_in_fp32(device, model, tmp_path):
    graph = ir.load(export(model, tmp_path, device=device, precision="fp16").graph("fp16")).graph
    products = [node for node in graph if node.op_type == "Gemm"]
    assert {node.inputs[1].dtype for node in products} == {ir.DataType.FLOAT16}
    (after_head,) = products[-1].outputs[0].consumers()
    assert (after_head.op_type, after_head.attributes.get_int("to")) == ("Cast", ir.DataType.FLOAT)
    assert [(each.name, len(each.shape)) for each in graph.outputs] == [("log_probs", 1)]


def test_a_device_has_its_own_precisions(model, tmp_path):
    with pytest.raises(ModelError, match="no precision 'int8' on cuda"):
        export(model, tmp_path, device="cuda", precision="int8")
