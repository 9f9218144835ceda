"""The bundle's tokenizer, from a checkpoint's files in the forms that transformers has written."""

import json

import pytest

from fastppl import Scorer
from fastppl.exporter import ModelError
from fastppl.exporter.bundle import FIRST_RULES, RULES
from fastppl.exporter.checkpoint.locate import Checkpoint
from fastppl.exporter.tokenizer.codec import Tokenizer
from fastppl.exporter.tokenizer.tokenizer_json import TokenizerJson
from helpers import byte_tokenizer, make_checkpoint
from reference.tokenizer_cases import CASES, LEGACY, METASPACE, TEXTS, TOKEN_IDS, write_case

PIECES = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "s", "▁a", "▁ab"]
FORMS = {"normalizer": LEGACY, "metaspace": METASPACE}


@pytest.mark.parametrize("form", FORMS)
def test_a_dummy_prefix_and_byte_fallback_change_the_tokens_and_not_the_bytes(form, tmp_path):
    model = {
        "type": "BPE",
        "vocab": {piece: index for index, piece in enumerate(PIECES)},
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
    assert {text: [PIECES[token] for token in encode(text)] for text in expected} == expected
    assert scorer.score(list(expected)).select(["tokens", "bytes"]).to_pydict() == {
        "tokens": [2, 4, 5, 0],
        "bytes": [4, 3, 5, 0],
    }


def test_the_settings_prefix_space_overrides_the_file_as_in_transformers(tmp_path):
    (make_checkpoint(tmp_path) / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    assert Tokenizer(Scorer(tmp_path).bundle.tokenizer).encode("ab").tolist() == list(b" ab")


def tokenizer_json(folder, rules=RULES):
    return TokenizerJson.read(Checkpoint.locate(str(folder), None), folder / "tokenizer.json", rules)


@pytest.mark.parametrize("name", CASES)
def test_the_ids_are_those_of_transformers_5(name, tmp_path):
    expected = json.loads(TOKEN_IDS.read_bytes())[name]
    content = tokenizer_json(write_case(tmp_path, name)).content
    plain, special = Tokenizer(content), Tokenizer(content, matches_special=True)
    before, after = special.affixes()
    assert [plain.encode(text).tolist() for text in TEXTS] == expected["plain"]
    assert [[*before, *special.encode(text).tolist(), *after] for text in TEXTS] == expected["special"]


@pytest.mark.parametrize("name", ["gpt2", "mistral keeps the file", "special tokens that are only named"])
def test_a_tokenizer_whose_ids_are_as_before_has_its_former_fingerprint(name, tmp_path):
    write_case(tmp_path, name)
    assert tokenizer_json(tmp_path).fingerprint == tokenizer_json(tmp_path, FIRST_RULES).fingerprint


@pytest.mark.parametrize(
    "name",
    ["older llama", "older llama, no prefix", "added in the older file", "mistral's pattern, mended"],
)
def test_a_run_whose_ids_were_wrong_cannot_have_its_tokenizer_again(name, tmp_path):
    with pytest.raises(ModelError, match="other token ids"):
        tokenizer_json(write_case(tmp_path, name), FIRST_RULES)


def test_the_cache_notices_added_tokens_json_and_the_models_fingerprint_does_not(tmp_path):
    before = Scorer(make_checkpoint(tmp_path))
    (tmp_path / "added_tokens.json").write_text('{"zorblax": 259}')
    after = Scorer(tmp_path, per_token=True)
    assert after.score(["zorblax!"])["token_ids"].to_pylist() == [[259, ord("!")]]
    changed = {key for key in before.settings if before.settings[key] != after.settings[key]}
    assert changed == {"tokenizer_fingerprint", "per_token"}


def test_malformed_settings_are_named(tmp_path):
    (make_checkpoint(tmp_path) / "tokenizer_config.json").write_text('{"added_tokens_decoder": ["zorblax"]}')
    with pytest.raises(ModelError, match="tokenizer's files"):
        Scorer(tmp_path)
