"""--per-token, --signals and --context."""

import math
import zlib

import numpy as np
import pytest

from configs import VOCABULARY
from fastppl import Scorer, score_corpus
from fastppl.engine.batches import Batch
from fastppl.errors import InputError, UsageError
from fastppl.exporter import export
from helpers import END, REFERENCE_TEXT, make_checkpoint, rows, token_log_probs, write_jsonl


def test_each_token_has_its_id_its_text_and_its_log_probability(model, scorer):
    table = Scorer(model, per_token=True, window=70, stride=30).score([REFERENCE_TEXT, None, "aé"])
    long, empty, short = table.to_pylist()
    assert (long["token_ids"], "".join(long["token_strings"])) == (
        list(REFERENCE_TEXT.encode()),
        REFERENCE_TEXT,
    )
    assert -sum(long["token_logprobs"]) == pytest.approx(long["nll"], rel=1e-12)
    assert (empty["token_ids"], short["token_strings"]) == (None, ["a", "", "é"])
    np.testing.assert_allclose(
        short["token_logprobs"], token_log_probs(scorer, [END, *"aé".encode()]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "fp32"), ("cpu", "fused"), ("cpu", "stock"), ("webgpu", "fp32")],
    indirect=["precision"],
)
@pytest.mark.parametrize("name", ["gpt2", "gemma2"])
def test_signals_follow_from_the_whole_distribution(name, device, precision, tmp_path):
    bundle = export(make_checkpoint(tmp_path, name), tmp_path / "bundle", device=device, precision=precision)
    text, session = "eleven toks", Scorer(bundle.folder)._scheduler.open(1)[0]
    places, every = np.divmod(np.arange(len(text) * VOCABULARY), VOCABULARY)
    log_p = (
        session.run(Batch(np.array([[END, *text.encode()[:-1]]]), places, every))
        .reshape(len(text), -1)
        .astype(float)
    )
    own, mean = log_p[range(len(text)), list(text.encode())], (np.exp(log_p) * log_p).sum(1)
    normal = (own - mean) / np.sqrt((np.exp(log_p) * log_p**2).sum(1) - mean**2)
    row, one, _ = Scorer(bundle.folder, signals=True).score([text, text[0], ""]).to_pylist()
    assert [row[key] for key in ("min_k", "min_k_pp", "entropy", "zlib_ratio")] == pytest.approx(
        [
            np.sort(own)[:2].mean(),
            np.sort(normal)[:2].mean(),
            -mean.mean(),
            -own.sum() / math.log(2) / 8 / len(zlib.compress(text.encode())),
        ],
        rel=1e-4,
    )
    assert (one["min_k"], one["min_k_pp"]) == pytest.approx((own[0], normal[0]), rel=1e-4)
    assert b"ReduceSum" not in bundle.graph(precision).read_bytes() or device == "webgpu"


def test_a_context_conditions_the_text_and_is_not_scored(precision, model):
    scorer = Scorer(model, precision=precision)
    table = scorer.score(["answer", "answer", "", "answer"], contexts=["Question: \n", None, "Q ", 5])
    assert table["status"].to_pylist() == ["ok", "ok", "empty", "error"]
    assert table["tokens"].to_pylist() == table["bytes"].to_pylist() == [6, 6, 0, 0]
    expected = (
        token_log_probs(scorer, [END, *b"Question: \nanswer"])[-6:],
        token_log_probs(scorer, [END, *b"answer"]),
    )
    assert table["nll"].to_pylist()[:2] == pytest.approx(
        [-log_probs.sum() for log_probs in expected], rel=1e-5
    )


@pytest.mark.parametrize(("length", "kept"), [(3, 13), (12, 8), (40, 8)])
def test_a_long_context_keeps_its_end(length, kept, model, scorer):
    context, text = "abcdefghijklmnopqrstuvwxyz", "0123456789" * 4
    (row,) = Scorer(model, window=16, per_token=True).score([text[:length]], [context]).to_pylist()
    first = token_log_probs(scorer, [END, *(context[-kept:] + text[:length])[:16].encode()])[kept:]
    assert row["token_ids"] == list(text[:length].encode())
    np.testing.assert_allclose(row["token_logprobs"][: len(first)], first, atol=1e-5)


def test_a_template_is_filled_from_each_record(scorer, tmp_path):
    records = [{"q": "Why?", "meta": {"n": 1}, "text": "So."}, {"q": "How?", "text": "Thus."}]
    source = write_jsonl(tmp_path / "in.jsonl", records)
    score_corpus(scorer, source, tmp_path / "run", context="{{{meta.n}}} {q}\n", keep_columns="q")
    assert rows(tmp_path / "run")["nll"] == scorer.score(["So.", "Thus."], ["{1} Why?\n", "{} How?\n"])["nll"]
    with pytest.raises(InputError, match="no column 'prompt' for --context"):
        score_corpus(scorer, source, context="{prompt}")
    for template in ("{q", "{}", "{q!r}"):
        with pytest.raises(UsageError, match="--context"):
            score_corpus(scorer, source, context=template)
