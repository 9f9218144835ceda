"""The token that begins a document, and the one that lm-eval puts there."""

import json

import pytest

from fastppl import Scorer
from fastppl.errors import UsageError
from helpers import ADDS_BOS, byte_tokenizer, make_checkpoint
from reference.tokenizer_cases import added

CHAT = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
OWN = ["<|end_of_text|>", "<|first|>", "<|over|>"]


def checkpoint(folder, specials, settings, config_ids, **steps):
    """`specials` get the ids from 256 on. `config_ids` are the config's BOS and EOS."""
    tokens = [added(token, text) for token, text in enumerate(specials, 256)]
    config = dict(zip(("bos_token_id", "eos_token_id"), config_ids, strict=True))
    make_checkpoint(folder, "llama", config=config, tokenizer={"added_tokens": tokens} | steps)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    ("specials", "settings", "config_ids", "document", "harness"),
    [
        pytest.param(CHAT, {"bos_token": CHAT[1], "eos_token": CHAT[2]}, (257, 258), 256, 257, id="smollm2"),
        pytest.param(CHAT, {"bos_token": None, "eos_token": CHAT[2]}, (None, 258), 256, 258, id="qwen tuned"),
        pytest.param(CHAT, {"eos_token": CHAT[2]}, (256, [258, 256]), 256, 258, id="qwen instruct"),
        pytest.param(["<pad>", "</s>", "<|eot_id|>"], {}, (None, 258), 257, 258, id="another end of text"),
        pytest.param(CHAT[1:], {"bos_token": CHAT[1]}, (256, 257), 256, 256, id="no end of text"),
        pytest.param(OWN, {"bos_token": OWN[1]}, (None, 256), 257, 257, id="a BOS of its own"),
        pytest.param(
            OWN,
            {"bos_token": OWN[1], "chat_template": "<|first|>{{ x }}"},
            (257, 256),
            256,
            257,
            id="spelled",
        ),
        pytest.param(
            OWN,
            {"eos_token": OWN[2], "chat_template": "{{ eos_token }}"},
            (None, 258),
            256,
            258,
            id="ends turns",
        ),
        pytest.param(
            ["</s>", "<s>"],
            {"bos_token": "<s>", "chat_template": "<s>[INST]"},
            (1, 2),
            257,
            257,
            id="llama 2",
        ),
        pytest.param(CHAT, {}, (ord("a"), 256), 256, ord("a"), id="a word as BOS"),
    ],
)
def test_a_document_starts_as_plain_text_did_in_training(
    specials, settings, config_ids, document, harness, tmp_path
):
    checkpoint(tmp_path, specials, settings, config_ids)
    assert Scorer(tmp_path).settings["start_token"] == document
    assert Scorer(tmp_path, protocol="lm-eval").settings["start_token"] == harness


def test_what_the_tokenizer_puts_before_a_text_comes_first(tmp_path):
    specials = [token["content"] for token in byte_tokenizer()["added_tokens"]]
    checkpoint(tmp_path, specials, {"bos_token": specials[0]}, (256, 256), **ADDS_BOS)
    assert Scorer(tmp_path).settings["start_token"] == 257


def test_a_chat_template_in_its_own_file_is_read(tmp_path):
    checkpoint(tmp_path, OWN, {"bos_token": OWN[1]}, (257, 256))
    assert Scorer(tmp_path).settings["start_token"] == 257
    (tmp_path / "chat_template.jinja").write_text("<|first|>{{ message }}")
    assert Scorer(tmp_path).settings["start_token"] == 256


def test_an_ordinary_word_piece_is_no_start_token_unless_asked_for(tmp_path):
    checkpoint(tmp_path, ["<s>", "</s>"], {}, (ord("a"), ord("a")))
    with pytest.raises(UsageError, match="--start-token"):
        Scorer(tmp_path)
    assert Scorer(tmp_path, start_token=ord("a")).score(["b"])["status"].to_pylist() == ["ok"]
