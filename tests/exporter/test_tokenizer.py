"""SentencePiece-style tokenizers, in both of the forms that transformers writes."""

import pytest

from fastppl import Scorer
from fastppl.exporter import Tokenizer
from helpers import byte_tokenizer, make_checkpoint

PIECES = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "s", "▁a", "▁ab"]
MARKED = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
FORMS = {
    "normalizer": {"normalizer": {"type": "Sequence", "normalizers": MARKED}, "pre_tokenizer": None},
    "metaspace": {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dummy_prefix_and_byte_fallback_change_the_tokens_and_not_the_bytes(form, tmp_path):
    model = {
        "type": "BPE",
        "vocab": {piece: at for at, piece in enumerate(PIECES)},
        "merges": [["▁", "a"], ["▁a", "b"]],
        "unk_token": "<unk>",
        "byte_fallback": True,
        "fuse_unk": True,
    }
    added = [byte_tokenizer()["added_tokens"][0] | {"id": 1, "content": "<s>"}]
    tokenizer = FORMS[form] | {"model": model, "added_tokens": added, "decoder": None}
    scorer = Scorer(make_checkpoint(tmp_path, "llama", tokenizer=tokenizer, config={"bos_token_id": 1}))
    expected = {
        "ab a": ["▁ab", "▁a"],
        "bé": ["▁", "b", "<0xC3>", "<0xA9>"],
        "a<s>\n": ["▁a", "<0x3C>", "s", "<0x3E>", "<0x0A>"],
        "": [],
    }
    encode = Tokenizer(scorer.bundle.tokenizer).encode
    assert {text: [PIECES[at] for at in encode(text)] for text in expected} == expected
    assert scorer.score(list(expected)).select(["tokens", "bytes"]).to_pydict() == {
        "tokens": [2, 4, 5, 0],
        "bytes": [4, 3, 5, 0],
    }


def test_the_settings_prefix_space_overrides_the_file_as_in_transformers(tmp_path):
    (make_checkpoint(tmp_path) / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    assert Tokenizer(Scorer(tmp_path).bundle.tokenizer).encode("ab").tolist() == list(b" ab")
