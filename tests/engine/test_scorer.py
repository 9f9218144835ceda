import json
import math
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest

from fastppl import Scorer, Totals
from fastppl.engine.backends.cpu import Session
from fastppl.engine.columns import as_documents
from fastppl.exporter import ModelError
from helpers import ADDS_BOS, BOS, END, make_checkpoint, random_texts, reference_ids, token_log_probs


def nll(scorer, texts):
    return scorer.score(texts)["nll"].to_numpy()


def expected_nll(scorer, start, text):
    return pytest.approx(-token_log_probs(scorer, [start, *text.encode()]).sum(), rel=1e-6)


def test_a_uniform_model_over_bytes_gives_8_bits_per_byte(tmp_path):
    def uniform(tensors):
        tensors["transformer.wte.weight"][:] = 0

    folder = make_checkpoint(tmp_path, config={"vocab_size": 256}, edit=uniform)
    table = Scorer(folder, start_token=0).score(["plain", "🙂👩‍👩‍👧", "東京の天気" * 40, "crème brûlée"])
    assert table["bits_per_byte"].to_pylist() == pytest.approx([8] * 4, rel=1e-7)
    assert Totals.from_table(table).perplexity == pytest.approx(256, rel=1e-6)
    assert table.select(["bytes", "chars", "words"]).to_pylist()[3] == {"bytes": 15, "chars": 12, "words": 2}


def test_the_softmax_is_over_the_models_vocabulary_and_not_the_tokenizers(scorer):
    ids = [END, 5]
    total = sum(math.exp(token_log_probs(scorer, [*ids, target])[-1]) for target in range(1100))
    assert total == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("name", ["gpt2", "llama", "neox"])
def test_a_score_depends_on_its_document_alone(name, precision, tmp_path):
    folder = make_checkpoint(tmp_path, name)
    texts = ["abc", "ab", "a", "y" * 66, "z" * 70, "x" * 200, *random_texts(60, 40), *random_texts(10, 400)]
    single = Scorer(folder, precision=precision, threads=1)
    alone = np.array([nll(single, [text])[0] for text in texts])
    order = np.random.default_rng(0).permutation(len(texts))
    for threads in (1, 2, 3):
        together = nll(Scorer(folder, precision=precision, threads=threads), [texts[i] for i in order])
        np.testing.assert_allclose(together, alone[order], rtol=1e-6)


@pytest.mark.parametrize("name", ["gpt2", "llama", "neox"])
def test_later_tokens_do_not_move_earlier_ones(name, precision, tmp_path):
    scorer, ids = Scorer(make_checkpoint(tmp_path, name), precision=precision), [END, *reference_ids()[:100]]
    before, after = token_log_probs(scorer, ids), token_log_probs(scorer, [*ids[:-2], 7, 8])
    np.testing.assert_array_equal(before[:-2], after[:-2])
    assert before[-1] != after[-1]
    for length in (3, 40, 66, 67):
        np.testing.assert_allclose(token_log_probs(scorer, ids[: length + 1]), before[:length], atol=1e-5)


@pytest.mark.parametrize(
    ("tokenizer", "settings", "config", "start"),
    [
        (ADDS_BOS, {"bos_token": "<s>"}, {}, BOS),
        ({}, {"bos_token": {"content": "<s>"}}, {}, BOS),
        ({}, {"bos_token": None, "eos_token": "</s>"}, {"bos_token_id": BOS}, BOS),
        ({}, {"eos_token": "</s>"}, {"bos_token_id": None}, 258),
        ({}, {}, {"bos_token_id": None, "eos_token_id": [258, END]}, 258),
        ({}, {}, {"bos_token_id": 50256}, END),
    ],
)
def test_there_is_one_start_token_and_it_is_recorded(tokenizer, settings, config, start, scorer, tmp_path):
    make_checkpoint(tmp_path, tokenizer=tokenizer, config=config)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    own = Scorer(tmp_path)
    assert own.settings["start_token"] == start
    assert nll(own, ["hello"])[0] == expected_nll(scorer, start, "hello")


def test_a_model_with_no_start_token_asks_for_one(scorer, tmp_path):
    make_checkpoint(tmp_path, config={"bos_token_id": None, "eos_token_id": None})
    with pytest.raises(ValueError, match="--start-token"):
        Scorer(tmp_path)
    assert nll(Scorer(tmp_path, start_token=10), ["hello"])[0] == expected_nll(scorer, 10, "hello")


def test_without_a_start_token_figures_per_byte_are_null(model):
    table = Scorer(model, start_token="none").score(["hello", "h"])
    assert table["status"].to_pylist() == ["ok", "empty"]
    totals = Totals.from_table(table)
    assert (totals.tokens, totals.bytes, totals.bits_per_byte, totals.word_perplexity) == (
        4,
        None,
        None,
        None,
    )
    assert table["bits_per_byte"].null_count == 2


def test_saved_truncation_padding_and_max_length_are_ignored(scorer, tmp_path):
    saved = {
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 16},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "!",
        },
    }
    texts = ["abc", "a text of more than twenty tokens"]
    assert Scorer(make_checkpoint(tmp_path, tokenizer=saved, config={"max_length": 20})).score(
        texts
    ) == scorer.score(texts)


@pytest.mark.parametrize("text", ["<s>old price</s>", "It ends with <|endoftext|>, they say."])
def test_text_that_spells_a_special_token_is_ordinary_text(text, scorer):
    for copy in (scorer, pickle.loads(pickle.dumps(scorer))):
        assert copy.score([text])["tokens"].to_pylist() == [len(text)]
        assert nll(copy, [text])[0] == expected_nll(scorer, END, text)


def test_empty_and_tiny_texts_get_a_row_each_and_no_nan(scorer):
    table = scorer.score(["", None, " ", "a"])
    assert table["status"].to_pylist() == ["empty", "empty", "ok", "ok"]
    assert table["cross_entropy"].is_null().to_pylist() == [True, True, False, False]
    json.dumps([table.to_pylist(), Totals.from_table(table).to_dict()], allow_nan=False)
    assert scorer.score([]).schema == scorer.score([None]).schema == table.schema


def test_bytes_come_from_the_source_whatever_the_tokenizer_drops_or_normalizes(tmp_path):
    drop = {"type": "Replace", "pattern": {"String": "\x04"}, "content": ""}
    normalizer = {"type": "Sequence", "normalizers": [{"type": "NFC"}, drop]}
    table = Scorer(make_checkpoint(tmp_path, "llama", tokenizer={"normalizer": normalizer})).score(
        ["e\u0301\x04", "\x04\x04"]
    )
    assert table.select(["status", "tokens", "bytes"]).to_pydict() == {
        "status": ["ok", "empty"],
        "tokens": [2, 0],
        "bytes": [4, 0],
    }
    assert table["bits_per_byte"][1].as_py() is None


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_row_that_is_not_finite_fails_alone(poison, tmp_path):
    def edit(tensors):
        tensors["gpt_neox.embed_in.weight"][[0, ord("!")]] = poison

    scorer = Scorer(make_checkpoint(tmp_path / "bad", "neox", edit=edit))
    table = scorer.score(["good", "bad! text", "fine text"])
    assert table["status"].to_pylist() == ["ok", "error", "ok"]
    sound = nll(Scorer(make_checkpoint(tmp_path / "sound", "neox")), ["good", "fine text"])
    totals = Totals.from_table(table)
    assert (totals.failed, totals.tokens, totals.nll) == (1, 13, pytest.approx(sound.sum()))
    assert scorer.score(["bad! text"])["error"].to_pylist() == ["the model gave NaN or infinity"]


def test_a_model_that_is_never_finite_stops_the_run_early(tmp_path):
    def edit(tensors):
        tensors["transformer.ln_f.weight"][0] = np.nan

    texts = iter(["some text " * 20] * 100_000)
    with pytest.raises(ModelError, match="every text"):
        Scorer(make_checkpoint(tmp_path, edit=edit), threads=2).score(texts)
    assert len(list(texts)) > 90_000


def test_a_token_that_the_model_lacks_fails_its_row(tmp_path):
    scorer = Scorer(make_checkpoint(tmp_path, config={"vocab_size": 128}), start_token=0)
    assert scorer.score(["é", "e"])["error"].to_pylist() == [
        "the tokenizer gave the id 195, but the model has 128 tokens",
        None,
    ]


def test_any_sequence_or_column_is_taken_and_a_bare_string_is_not(scorer):
    texts = ["one", None, "three"]
    for column in (
        tuple(texts),
        iter(texts),
        pa.chunked_array([texts]),
        np.array(texts),
        ["one", math.nan, "three"],
    ):
        assert scorer.score(column) == scorer.score(texts)
    assert scorer.score([5, "\ud83d", "ok"])["status"].to_pylist() == ["error", "error", "ok"]
    for wrong in ("one text", {"text": texts}, pa.table({"text": texts})):
        with pytest.raises(TypeError, match="sequence or column"):
            scorer.score(wrong)


def test_rows_keep_their_order_across_pools(scorer, monkeypatch):
    texts = random_texts(1500, 60)
    whole = scorer.score(texts)
    monkeypatch.setattr("fastppl.engine.backends.devices._POOL_BYTES", {"cpu": 1})
    assert len(list(scorer.stream(as_documents(texts)))) > 1
    assert scorer.score(texts)["tokens"].to_pylist() == [len(text) for text in texts]
    np.testing.assert_allclose(nll(scorer, texts), whole["nll"], rtol=1e-6)


def test_the_windows_of_one_long_document_run_side_by_side(model, monkeypatch):
    meeting, run = threading.Barrier(2, timeout=20), Session.run

    def run_in_pairs(*arguments):
        meeting.wait()
        return run(*arguments)

    monkeypatch.setattr(Session, "run", run_in_pairs)
    monkeypatch.setattr("fastppl.engine.backends.devices._BATCH_TOKENS", {"cpu": 128})
    assert Scorer(model, window=128, threads=2).score(["x" * 512])["tokens"].to_pylist() == [512]


def test_a_pickle_keeps_the_settings(model):
    scorer = Scorer(model, window=16, stride=4, start_token=None)
    assert pickle.loads(pickle.dumps(scorer)).score(["x" * 50]) == scorer.score(["x" * 50])
