"""Tiny random models of any architecture, and the checks that hold their scores to an outside reference."""

import json

import numpy as np
import onnxruntime as ort
import pytest

from fastppl import Scorer
from helpers import END, REFERENCE_TEXT, byte_tokenizer, reference_ids, token_log_probs, written

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 1100}
TEXTS = [REFERENCE_TEXT, "a", "two words", REFERENCE_TEXT[:100]]


def saved(folder, kind, options=(), **saving):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES | dict(options), bos_token_id=END)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, weight.ndim == 1 and name.endswith("weight"), 0.2)
    model.save_pretrained(folder, **saving)
    written(folder / "tokenizer.json", json.dumps(byte_tokenizer()))
    return model


def assert_as_pytorch(scorer, model):
    from reference.oracle import document_log_probs, log_probs

    np.testing.assert_allclose(
        token_log_probs(scorer, reference_ids()), log_probs(model, reference_ids()), atol=1e-4
    )
    expected = [
        -sum(document_log_probs(model, list(text.encode()), *list(vars(scorer.windowing).values())[:3]))
        for text in TEXTS
    ]
    np.testing.assert_allclose(scorer.score(TEXTS)["nll"], expected, rtol=1e-5)


def assert_details_as_pytorch(scorer, model):
    import torch

    row = scorer.score([REFERENCE_TEXT[:100], "a"]).to_pylist()[0]
    ids = [END, *REFERENCE_TEXT[:100].encode()]
    log_p = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1).detach()
    assert (row["token_ids"], "".join(row["token_strings"])) == (ids[1:], REFERENCE_TEXT[:100])
    np.testing.assert_allclose(row["token_logprobs"], log_p[range(len(log_p)), ids[1:]], atol=1e-4)
    assert row["entropy"] == pytest.approx(-(log_p.exp() * log_p).sum(-1).mean().item(), rel=1e-4)


def own_log_probs(graph, ids, head_size):
    """Runs an ONNX graph on one window as its user would, with none of fastppl's code."""
    session = ort.InferenceSession(graph)
    count = len(ids) - 1
    given = {"input_ids": [ids[:-1]], "attention_mask": [[1] * count], "position_ids": [range(count)]}
    feed = {}
    for wanted in session.get_inputs():
        if wanted.name in given:
            feed[wanted.name] = np.array(given[wanted.name], np.int64)
        else:
            dtype = np.float16 if "float16" in wanted.type else np.float32
            feed[wanted.name] = np.zeros((1, wanted.shape[1], 0, head_size), dtype)
    logits = session.run(["logits"], feed)[0][0].astype(np.float64)
    return logits[range(count), ids[1:]] - np.logaddexp.reduce(logits, axis=1)


def assert_as_own_logits(model, graph, precision, head_size=8):
    """Scores texts of like and unlike lengths together, and holds each to the graph's logits for it alone."""
    scorer = Scorer(model, per_token=True)
    assert scorer.settings["precision"] == precision
    assert scorer.settings["quantization"] == "the user's own graph"
    texts = ["a", "ab", "two words", "ten bytes", REFERENCE_TEXT[:100]]
    for text, row in zip(texts, scorer.score(texts).to_pylist(), strict=True):
        expected = own_log_probs(graph, [END, *text.encode()], head_size)
        np.testing.assert_allclose(row["token_logprobs"], expected, atol=1e-4)
