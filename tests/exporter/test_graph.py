"""Every family against values that transformers computed (reference/make_values.py)."""

import ml_dtypes
import numpy as np
import pytest

from configs import CONFIGS
from fastppl import Scorer
from helpers import END, REFERENCE_TEXT, VALUES, make_checkpoint, reference_ids, token_log_probs


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("kind", ["started", "unstarted"])
def test_each_token_matches_transformers_at_every_length(name, kind, tmp_path):
    scorer, ids = Scorer(make_checkpoint(tmp_path, name)), reference_ids()
    if kind == "started":
        ids[0] = END
    lengths = 1, 2, 3, 63, 64, 65, 66, 67, 129, 130, 131, len(ids) - 1
    for length in (size for size in lengths if size > (scorer.bundle.manifest.long_from or 0)):
        np.testing.assert_allclose(
            token_log_probs(scorer, ids[: length + 1]), VALUES[name][kind][:length], atol=1e-4
        )


@pytest.mark.parametrize("name", CONFIGS)
def test_a_document_of_several_windows_matches_transformers(name, tmp_path):
    folder = make_checkpoint(tmp_path, name)
    for window, stride, start_token, nll in VALUES[name]["documents"]:
        table = Scorer(folder, window=window, stride=stride, start_token=start_token).score([REFERENCE_TEXT])
        assert table["nll"][0].as_py() == pytest.approx(nll, rel=1e-6)


@pytest.mark.parametrize("name", ["gpt2", "llama", "neox"])
@pytest.mark.parametrize(("dtype", "shards"), [(np.float16, 1), (ml_dtypes.bfloat16, 3), (np.float32, 2)])
def test_half_precision_and_sharded_weights_are_read(name, dtype, shards, tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, name, dtype=dtype, shards=shards))
    np.testing.assert_allclose(token_log_probs(scorer, reference_ids()), VALUES[name]["unstarted"], atol=1e-4)


def unprefixed(tensors):
    for key in list(tensors):
        tensors[key.removeprefix("transformer.")] = tensors.pop(key)
    tensors["h.0.attn.bias"] = np.ones((1, 1, 4, 4), np.uint8)


def only_head(tensors):
    tensors["lm_head.weight"] = tensors.pop("transformer.wte.weight")


def both_tables(tensors):
    tensors["lm_head.weight"] = tensors["transformer.wte.weight"].copy()


@pytest.mark.parametrize("edit", [unprefixed, only_head, both_tables])
def test_other_ways_to_save_the_same_weights_score_the_same(edit, tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, edit=edit))
    np.testing.assert_allclose(
        token_log_probs(scorer, reference_ids()), VALUES["gpt2"]["unstarted"], atol=1e-4
    )


def test_a_declared_context_of_128k_costs_nothing(tmp_path):
    small = Scorer(make_checkpoint(tmp_path / "small", "llama"))
    large = Scorer(make_checkpoint(tmp_path / "large", "llama", config={"max_position_embeddings": 131072}))
    assert large.settings["window"] == 2048
    assert large.bundle.manifest.files == small.bundle.manifest.files
