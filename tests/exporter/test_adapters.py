"""PEFT adapters. tests/reference/test_peft.py holds each kind of them to peft itself."""

import shutil

import numpy as np
import pytest

from adapters import MODULE, A, B, make_adapter
from fastppl import Scorer
from fastppl.exporter import ModelError, load_bundle
from helpers import END, make_checkpoint, reference_ids, token_log_probs

IDS = [END, *reference_ids()[1:40]]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("base"), "llama")


@pytest.mark.parametrize(("precision", "device"), [("fp32", "cpu"), ("int8", "cpu"), ("fp16", "cuda")])
def test_an_adapter_gives_the_bundle_of_the_merged_model(precision, device, base, tmp_path):
    def merge(tensors):
        tensors[f"{MODULE}.weight"] = (B * np.float32(3)) @ A + tensors[f"{MODULE}.weight"]

    models = (
        make_adapter(tmp_path / "adapter", base),
        make_checkpoint(tmp_path / "merged", "llama", edit=merge),
    )
    adapted, merged = (load_bundle(model, precision=precision, device=device) for model in models)
    assert adapted.key == merged.key


def test_the_weights_beside_an_adapter_are_its_base(base, tmp_path):
    beside = make_adapter(shutil.copytree(base, tmp_path / "beside"), "somewhere/else")
    alone = make_adapter(tmp_path / "alone", base)
    scores = [token_log_probs(Scorer(model), IDS) for model in (beside, alone, base)]
    np.testing.assert_array_equal(scores[0], scores[1])
    assert not np.allclose(scores[0], scores[2], atol=0.01)


def test_weights_that_already_include_the_adapter_beside_them_are_refused(base, tmp_path, caplog):
    def merge(tensors):
        tensors[f"{MODULE}.weight"] += 3 * B @ A

    load_bundle(make_adapter(make_checkpoint(tmp_path / "plain", "llama", dtype=np.float16), base))
    assert "already" not in caplog.text
    merged = make_checkpoint(tmp_path / "merged", "llama", edit=merge)
    with pytest.raises(ModelError, match="already merged in"):
        load_bundle(make_adapter(merged, base))
    load_bundle(make_adapter(merged, tmp_path / "gone"))
    assert "not at hand" in caplog.text


def test_the_fingerprint_covers_the_base_the_adapter_and_its_settings(base, tmp_path):
    other_base = make_checkpoint(tmp_path / "other", "llama", config={"rope_theta": 501})
    other_weights = {f"{MODULE}.lora_A.weight": A, f"{MODULE}.lora_B.weight": -B}
    models = [
        base,
        make_adapter(tmp_path / "1", base),
        make_adapter(tmp_path / "2", base, lora_alpha=13),
        make_adapter(tmp_path / "3", base, other_weights),
    ]
    fingerprints = [load_bundle(model).manifest.fingerprint for model in models]
    adapter = make_adapter(tmp_path / "4", other_base)
    fingerprints.append(load_bundle(adapter).manifest.fingerprint)
    make_checkpoint(other_base, "llama", config={"rope_theta": 501}, dtype=np.float16)
    fingerprints.append(load_bundle(adapter).manifest.fingerprint)
    assert len(set(fingerprints)) == 6


def lora(module, a=A, b=B):
    return {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}


@pytest.mark.parametrize(
    ("tensors", "settings", "words"),
    [
        (None, {"peft_type": "IA3"}, "peft_type = 'IA3'.*merge_and_unload"),
        (None, {"task_type": "SEQ_CLS"}, "task_type = 'SEQ_CLS'"),
        (None, {"init_lora_weights": "pissa", "lora_bias": True}, "init_lora_weights = 'pissa'.*lora_bias"),
        (None, {"use_a_later_variant": True}, "use_a_later_variant"),
        (None, {"r": 8}, "have the rank 4, but its adapter_config.json says 8"),
        (None, {"use_dora": True}, "call for .*magnitude_vector"),
        (None, {"alpha_pattern": {"(": 2}}, "no regular expression"),
        (None, {"base_model_name_or_path": None}, "names no base model"),
        (None, {"base_model_name_or_path": "/no/such/base"}, "base model cannot be opened.*/no/such/base"),
        (lora(MODULE, a=A[:, :100].copy()), {}, r"shapes .*\(4, 100\)"),
        (
            lora("model.layers.2.mlp.down_proj"),
            {},
            "weights for model.layers.2.mlp.down_proj, which its base",
        ),
        ({}, {}, "holds no tensors"),
    ],
)
def test_an_adapter_that_cannot_be_merged_rightly_is_refused(tensors, settings, words, base, tmp_path):
    with pytest.raises(ModelError, match=words):
        load_bundle(make_adapter(tmp_path, base, tensors, **settings))


def test_an_adapter_on_a_quantized_base_says_how_to_name_the_unquantized_one(tmp_path):
    quantized = {"quantization_config": {"quant_method": "bitsandbytes"}}
    base = make_checkpoint(tmp_path / "base", "llama", config=quantized)
    with pytest.raises(ModelError, match=r"bitsandbytes.*base_model_name_or_path"):
        load_bundle(make_adapter(tmp_path / "adapter", base))


def test_unmerged_lora_tensors_in_a_checkpoint_are_not_passed_over(tmp_path):
    make_checkpoint(tmp_path, "llama", edit=lambda tensors: tensors.update(lora(MODULE)))
    with pytest.raises(ModelError, match="an adapter's tensors"):
        load_bundle(tmp_path)
