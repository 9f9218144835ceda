"""Checkpoints as people save them: wrapped, with further heads, or without a tokenizer."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from fastppl import Scorer, score_corpus
from fastppl.errors import OutputError
from fastppl.exporter import ModelError, export, families
from fastppl.exporter.checkpoint.locate import Checkpoint
from fastppl.exporter.routes import choose_route
from helpers import (
    ADDS_BOS,
    DATA,
    VALUES,
    make_checkpoint,
    reference_ids,
    token_log_probs,
    write_jsonl,
    written,
)

CASES = DATA.parent / "cases"
SENTENCE = "The river rose after the storm, and the zorblax crossed it at 10 pm."


def assert_as_transformers(model, name, **options):
    scores = token_log_probs(Scorer(model, **options), reference_ids())
    np.testing.assert_allclose(scores, VALUES[name]["unstarted"], atol=1e-4)


@pytest.mark.skipif(not CASES.exists(), reason="needs the shared cases")
@pytest.mark.parametrize(
    ("model", "tokenizer", "nll"),
    [
        ("lora_only", None, 223.6271),
        ("lora_beside_base", None, 223.6271),
        ("orig_mod", None, 214.4624),
        ("v_head", None, 214.4624),
        ("double_heads", None, 204.8623),
        ("tied_diverged", None, 214.4624),
        ("no_tokenizer", "models/base", 214.4624),
    ],
)
def test_a_saved_case_has_the_value_of_transformers(model, tokenizer, nll, monkeypatch):
    monkeypatch.chdir(CASES)
    scores = Scorer(f"models/{model}", tokenizer=tokenizer).score([SENTENCE])
    assert scores["nll"][0].as_py() == pytest.approx(nll, abs=2e-4)


@pytest.mark.skipif(not DATA.exists(), reason="needs the shared data")
def test_every_published_causal_config_of_a_native_family_is_accepted_or_is_quantized(tmp_path):
    make_checkpoint(tmp_path)
    accepted = 0
    for line in (DATA / "configs.jsonl").read_bytes().splitlines():
        config = json.loads(line)["config"]
        if config.get("model_type") in families.FAMILIES and config.get("is_causal", True):
            written(tmp_path / "config.json", json.dumps(config))
            checkpoint = Checkpoint.locate(tmp_path, None)
            if config.get("quantization_config") or config.get("quantization"):
                with pytest.raises(ModelError, match="has quantized weights"):
                    choose_route(checkpoint, False)
            else:
                accepted += choose_route(checkpoint, False).name == "native"
    assert accepted > 90


@pytest.mark.parametrize(
    ("old", "new"),
    [("", "module."), ("", "module._orig_mod."), (".mlp.", "._checkpoint_wrapped_module.mlp.")],
)
def test_the_name_of_a_wrapper_is_passed_over(old, new, tmp_path):
    def wrap(tensors):
        for name in list(tensors):
            tensors[name.replace(old, new, 1)] = tensors.pop(name)

    assert_as_transformers(make_checkpoint(tmp_path, "llama", edit=wrap), "llama")


def test_a_body_with_tied_embeddings_needs_no_head(tmp_path):
    def strip(tensors):
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)

    assert_as_transformers(
        make_checkpoint(tmp_path, config={"architectures": ["GPT2Model"]}, edit=strip), "gpt2"
    )


@pytest.mark.parametrize(
    ("name", "warns"), [("v_head.summary.weight", False), ("transformer.h.0.gate", True)]
)
def test_a_tensor_that_transformers_ignores_is_ignored(name, warns, tmp_path, caplog):
    make_checkpoint(tmp_path, edit=lambda tensors: tensors.update({name: np.ones(3, np.float32)}))
    assert_as_transformers(tmp_path, "gpt2")
    assert ("has no use for" in caplog.text) == warns


def test_a_tokenizer_from_elsewhere_serves_a_scorer_its_copies_and_a_bundle(
    scorer, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "bare")
    Path("tokenizer").mkdir()
    Path("bare/tokenizer.json").rename("tokenizer/tokenizer.json")
    with pytest.raises(ModelError, match=r"bare has no tokenizer.json.*--tokenizer"):
        Scorer("bare")
    borrowing = Scorer("bare", tokenizer=Path("tokenizer"))
    bundle = export("bare", "bundle", tokenizer="tokenizer/tokenizer.json").folder
    monkeypatch.chdir(model)
    for other in (borrowing, pickle.loads(pickle.dumps(borrowing)), Scorer(bundle)):
        assert other.score([SENTENCE]) == scorer.score([SENTENCE])
    with pytest.raises(ModelError, match="Leave out --tokenizer"):
        Scorer(bundle, tokenizer=model)


def test_a_named_tokenizer_overrules_the_models_own_and_a_resume_notices(model, tmp_path):
    other = make_checkpoint(tmp_path / "other", tokenizer=ADDS_BOS)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [SENTENCE])
    summary = score_corpus(model, corpus, output=tmp_path / "run", tokenizer=other)
    assert summary.nll == pytest.approx(Scorer(other).score([SENTENCE])["nll"][0].as_py())
    with pytest.raises(OutputError, match="start"):
        score_corpus(model, corpus, output=tmp_path / "run")
