"""The bundle's tokenizer file, and the token that starts a document."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .checkpoint import TOKENIZER_SETTINGS, Checkpoint
from .errors import ModelError
from .files import read_json


def read_tokenizer(checkpoint: Checkpoint, path: Path) -> dict[str, Any]:
    """tokenizer.json without the settings that would cut, pad or randomize a text."""
    tokenizer = read_json(path)
    if not isinstance(tokenizer.get("model"), dict):
        raise ModelError(f"{path} holds no tokenizer model.")
    if "dropout" in tokenizer["model"]:
        tokenizer["model"]["dropout"] = None
    # transformers lets this setting override the file.
    wanted = next(
        (each["add_prefix_space"] for each in _settings(checkpoint) if "add_prefix_space" in each), None
    )
    if isinstance(wanted, bool) and (tokenizer.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        tokenizer["pre_tokenizer"]["add_prefix_space"] = wanted
    return tokenizer | {"truncation": None, "padding": None}


def tokenizer_fingerprint(tokenizer: dict[str, Any]) -> str:
    """Of what cuts ordinary text, so that a checkpoint which only adds a padding token has the same."""
    ordinary = [each["content"] for each in tokenizer.get("added_tokens", []) if not each.get("special")]
    model = tokenizer["model"]
    merges = [each.split(" ") if isinstance(each, str) else each for each in model.get("merges", [])]
    parts: list[object] = [
        {key: value for key, value in model.items() if value} | {"merges": merges},
        ordinary,
    ]
    parts += [tokenizer.get(key) for key in ("normalizer", "pre_tokenizer")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def write_tokenizer(tokenizer: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")


def start_token(
    checkpoint: Checkpoint, tokenizer: dict[str, Any], added: list[int], vocabulary: int
) -> int | None:
    """The tokenizer's BOS, else the config's, else EOS: the first that the model has a row for.

    What a tokenizer has `added` before a text is its BOS, whatever it calls it. XGLM's is </s>.
    """
    entries = tokenizer["model"].get("vocab", {})
    ids = dict(entries) if isinstance(entries, dict) else {entry[0]: i for i, entry in enumerate(entries)}
    ids |= {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
    settings = _settings(checkpoint)

    candidates: list[object] = [*added[:1]]
    for role in ("bos_token", "eos_token"):
        for named in (each.get(role) for each in settings):
            candidates.append(ids.get(named.get("content") if isinstance(named, dict) else named))
        configured = ((checkpoint.config.get("text_config") or {}) | checkpoint.config).get(f"{role}_id")
        candidates += configured if isinstance(configured, list) else [configured]
    return next((token for token in candidates if isinstance(token, int) and 0 <= token < vocabulary), None)


def _settings(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    return [read_json(path) for path in map(checkpoint.find, TOKENIZER_SETTINGS) if path]
