import json
import random

import numpy as np
import pytest

from fastppl.engine import long_texts
from fastppl.exporter.tokenizer.codec import Tokenizer
from helpers import byte_tokenizer, written

PAIRS = ["a b", "b a", "ab ab", "a a", "aa aa", "1 1", "11 1", "_ a", "_ _", "_a b", "b _", "é é"]
SPLIT_DIGITS = {"type": "Split", "pattern": {"Regex": r"\d{1,3}"}, "behavior": "Isolated", "invert": False}
MARK_SPACES = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]


def tokenizer(kind):
    content, space = byte_tokenizer() | {"added_tokens": []}, "Ġ"
    level = content["pre_tokenizer"]
    if kind == "digits":
        content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [SPLIT_DIGITS, level]}
    elif kind == "prefix":
        content["pre_tokenizer"] = level | {"add_prefix_space": True}
    elif kind == "sentencepiece":
        space, normalizer = "▁", {"type": "Sequence", "normalizers": MARK_SPACES}
        content |= {"pre_tokenizer": None, "decoder": None, "normalizer": normalizer}
    merges = [pair.replace("_", space).split() for pair in PAIRS]
    vocab = content["model"]["vocab"]
    for piece in (space, *map("".join, merges)):
        vocab.setdefault(piece, len(vocab))
    content["model"]["merges"] = merges
    return json.dumps(content)


def texts():
    choice = random.Random(0)
    yield "".join(choice.choices(["ab", "a", " ", "  ", "\n", "é", "1", "ba "], k=20_000))
    yield "".join(choice.choices("abé", k=20_000))
    yield from ("b" * lead + run * 20_000 + " end" for run in "a1 " for lead in range(4))


@pytest.mark.parametrize("kind", ["bytes", "digits", "prefix", "sentencepiece"])
def test_a_text_in_parts_has_the_ids_and_words_of_the_whole(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(long_texts, "PART_BYTES", 1001)
    encode, longest = Tokenizer(written(tmp_path / "tokenizer.json", tokenizer(kind))).encode, []

    def watched(text):
        longest[-1] = max(longest[-1], len(text))
        return encode(text)

    for text in texts():
        longest.append(0)
        data = memoryview(text.encode())
        np.testing.assert_array_equal(long_texts.encode_in_parts(data, watched), encode(text))
        assert long_texts.count_words(data) == len(text.split())
    assert max(longest[:2]) < 4000  # With spaces or without.


def test_a_long_document_scores_the_same_in_parts(scorer, monkeypatch):
    documents = ["short", "Größe, 大小 and size 📏. " * 200, None]
    whole = scorer.score(documents)
    monkeypatch.setattr(long_texts, "PART_BYTES", 1001)
    assert scorer.score(documents) == whole
