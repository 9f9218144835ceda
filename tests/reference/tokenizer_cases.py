"""Tokenizers as checkpoints save them. `token_ids.json` holds what transformers 5 makes of each."""

import json
from pathlib import Path

from helpers import ADDS_BOS, byte_tokenizer

TOKEN_IDS = Path(__file__).with_name("token_ids.json")
TEXTS = [
    "the river",
    " the river",
    "a  12\n\nthe",
    "a zorblax, a quux",
    "<s>the</s> [PAD]a<tool>",
    "cafe\u0301 速a",
    "theThe/\nq\u0301",
]

MARKED = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
LEGACY = {"normalizer": {"type": "Sequence", "normalizers": MARKED}, "pre_tokenizer": None}
METASPACE = {
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
}
BYTE_LEVEL = byte_tokenizer()["pre_tokenizer"]


def added(token_id, content, special=True, **flags):
    fixed = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return {"id": token_id, "content": content, **fixed, "special": special, **flags}


def pieces_tokenizer(form=LEGACY, byte_fallback=True):
    """Of SentencePiece's kind. It puts <s>, which is 1, before a text."""
    merges = ["t h", "th e", "▁ the", "▁ r", "i v", "e r", "iv er", "▁r iver", "▁ ▁", "▁ a"]
    pieces = ["<unk>", "<s>", "</s>", *"▁abcdefghijklmnopqrstuvwxyz,.:"]
    pieces += [merge.replace(" ", "") for merge in merges]
    pieces += [f"<0x{byte:02X}>" for byte in range(256 * byte_fallback)]
    model = {"type": "BPE", "vocab": {piece: index for index, piece in enumerate(pieces)}, "merges": merges}
    template = ADDS_BOS["post_processor"] | {
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}
    }
    return form | {
        "version": "1.0",
        "added_tokens": [added(index, piece) for index, piece in enumerate(pieces[:3])],
        "model": model | {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True},
        "post_processor": template,
        "decoder": None,
    }


def merging_tokenizer(size=0, more_merges=(), **steps):
    """Of GPT-2's kind, with its special tokens where `byte_tokenizer` has them."""
    merges = ["t h", "th e", "Ġ the", "Ġ r", "Ċ Ċ", "Ġ Ġ", "1 2", "the T", "Ġ a", "/ Ċ", "© Ã"]
    merges += more_merges
    tokenizer = byte_tokenizer()
    pieces = [*tokenizer["model"]["vocab"], *(token["content"] for token in tokenizer["added_tokens"])]
    pieces += [merge.replace(" ", "") for merge in merges]
    pieces += [f"unused{index}" for index in range(len(pieces), size)]
    model = {"type": "BPE", "vocab": {piece: index for index, piece in enumerate(pieces)}, "merges": merges}
    return tokenizer | {"model": model} | steps


def in_turn(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


def list_names(*tokens):
    """Returns added tokens as tokenizer_config.json lists them."""
    by_id = {token["id"]: {key: value for key, value in token.items() if key != "id"} for token in tokens}
    return {"added_tokens_decoder": by_id}


DIGITS = in_turn({"type": "Digits", "individual_digits": True}, BYTE_LEVEL)
_WORDS = {"type": "Split", "pattern": {"Regex": r" ?\w+|\W"}, "behavior": "Isolated", "invert": False}
_MISTRAL = merging_tokenizer(100_001, pre_tokenizer=in_turn(_WORDS, BYTE_LEVEL | {"use_regex": False}))
_LLAMA = {"tokenizer_class": "LlamaTokenizer"}
_GPT2 = {"tokenizer_class": "GPT2TokenizerFast"}
_ZORBLAX = list_names(added(256, "<|endoftext|>"), added(270, "zorblax", False, lstrip=True))
_OLDER_FILE = {"added_tokens.json": {"quux": 301, "zorblax": 300, "[PAD]": 302}}

# Each case is a model type or a config, tokenizer.json, tokenizer_config.json, and any other files.
CASES = {
    "older llama": ("llama", pieces_tokenizer(), _LLAMA | {"legacy": True}),
    "older llama, not legacy": ("llama", pieces_tokenizer(), _LLAMA | {"legacy": False}),
    "older llama, no prefix": ("llama", pieces_tokenizer(), _LLAMA | {"add_prefix_space": False}),
    "older llama, no class": ("llama", pieces_tokenizer(), {}),
    "llama without bytes": ("llama", pieces_tokenizer(METASPACE, byte_fallback=False), _LLAMA),
    "llama with an added word": (
        "llama",
        pieces_tokenizer(),
        _LLAMA | {"legacy": True} | list_names(added(1, "<s>"), added(299, "zorblax", False)),
    ),
    "llama's class over bytes": ("llama", merging_tokenizer(), _LLAMA),
    "class in config.json": ({"model_type": "llama"} | _LLAMA, pieces_tokenizer(), {}),
    "code llama": ("llama", pieces_tokenizer(byte_fallback=False), {"tokenizer_class": "CodeLlamaTokenizer"}),
    "mistral keeps the file": ("mistral", pieces_tokenizer(), _LLAMA | {"add_prefix_space": False}),
    "phi keeps the file": ("phi3", merging_tokenizer(pre_tokenizer=DIGITS), _GPT2),
    "gemma": ("gemma2", pieces_tokenizer(byte_fallback=False), {}),
    "gpt2": ("gpt2", merging_tokenizer(), {}),
    "gpt2 with a prefix": ("gpt2", merging_tokenizer(), {"add_prefix_space": True}),
    "gpt2 with a prefix in the file": (
        "gpt2",
        merging_tokenizer(pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": True}),
        {},
    ),
    "generic class with a prefix": ("llama", merging_tokenizer(), {"add_prefix_space": True}),
    "generic class for gpt2": (
        "gpt2",
        merging_tokenizer(pre_tokenizer=DIGITS),
        {"tokenizer_class": "PreTrainedTokenizerFast"},
    ),
    "smollm2": ("llama", merging_tokenizer(pre_tokenizer=DIGITS), _GPT2),
    "neox": ("gpt_neox", merging_tokenizer(**ADDS_BOS), {"add_bos_token": True}),
    "qwen2 with llama's class": ("qwen2", merging_tokenizer(), _LLAMA),
    "qwen3": ("qwen3", merging_tokenizer(), {}),
    "qwen3.5 with qwen2's class": (
        "qwen3_5",
        merging_tokenizer(more_merges=["q Ì"]),
        {"tokenizer_class": "Qwen2Tokenizer"},
    ),
    "added in the config": ("llama", merging_tokenizer(), _ZORBLAX),
    "added in the config of a class": ("gpt2", merging_tokenizer(), _ZORBLAX),
    "added in the older file": ("llama", merging_tokenizer(), {"pad_token": "[PAD]"}, _OLDER_FILE),
    "the config before the older file": ("llama", merging_tokenizer(), _ZORBLAX, _OLDER_FILE),
    "special tokens that are only named": (
        "gpt2",
        merging_tokenizer(),
        {"additional_special_tokens": ["<tool>"]},
        {"special_tokens_map.json": {"pad_token": {"content": "[PAD]", "lstrip": True}}},
    ),
    "mistral's pattern": ("mistral", _MISTRAL, {}),
    "mistral's pattern, mended": ("mistral", _MISTRAL, {"fix_mistral_regex": True}),
    "mistral's pattern, saved by transformers 5": (
        {"model_type": "mistral", "transformers_version": "5.1.0"},
        _MISTRAL,
        {"fix_mistral_regex": True},
    ),
}


def write_case(folder, name):
    config, tokenizer, settings, *others = CASES[name]
    files = {
        "config.json": {"model_type": config} if isinstance(config, str) else config,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": settings,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in (files | dict(*others)).items():
        (folder / file).write_text(json.dumps(content))
    return folder
