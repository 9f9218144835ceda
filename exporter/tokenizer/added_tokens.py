"""The tokens that a checkpoint's other files add to tokenizer.json, as transformers 5 adds them."""

from collections.abc import Iterable
from typing import Any

from ..json_file import Json

_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def token_text(named: Any) -> str | None:
    """Returns the text of a special token, which is saved as that text or as an object that holds it."""
    text = named.get("content") if isinstance(named, dict) else named
    return text if isinstance(text, str) else None


def vocabulary_pieces(tokenizer: Json) -> Iterable[tuple[str, int]]:
    """Returns each piece of the vocabulary with its id. BPE maps pieces to ids, and Unigram lists them."""
    vocab = tokenizer["model"].get("vocab", {})
    return vocab.items() if isinstance(vocab, dict) else ((row[0], index) for index, row in enumerate(vocab))


def token_ids(tokenizer: Json) -> dict[str, int]:
    """Returns the id of each piece of the vocabulary, and of each added token."""
    added = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
    return dict(vocabulary_pieces(tokenizer)) | added


def declared_tokens(saved: Json, settings: Json, added_tokens_file: dict[str, int]) -> list[Json]:
    """Returns the added tokens in the order of their declared ids. `saved` is tokenizer.json."""
    if "added_tokens_decoder" in settings:
        by_id = {int(key): _entry(token) for key, token in settings["added_tokens_decoder"].items()}
    else:
        special = {token_text(settings.get(role)) for role in _ROLES}
        special |= set(map(token_text, settings.get("extra_special_tokens") or []))
        by_id = {
            token_id: _entry({"content": text, "special": text in special})
            for text, token_id in added_tokens_file.items()
        }
        by_id |= {token["id"]: _entry(token) for token in saved.get("added_tokens", [])}
    return [by_id[token_id] for token_id in sorted(by_id)]


def with_added_tokens(tokenizer: Json, declared: list[Json], settings: Json) -> Json:
    """Adds the `declared` tokens, and then the special ones that the settings only name."""
    added = {token["content"]: token for token in tokenizer.get("added_tokens", [])}
    named = _named_tokens(settings)
    named_texts = set(map(token_text, named))
    new: list[Json] = [
        token | {"special": token["special"] or token["content"] in named_texts}
        for token in declared
        if token["content"] not in added or token != _entry(added[token["content"]])
    ]
    known = added.keys() | {token["content"] for token in new}
    for token in (*named, *_extra_tokens(settings)):
        if token_text(token) not in known:
            known.add(token_text(token))
            new.append(_entry((token if isinstance(token, dict) else {"content": token}) | {"special": True}))

    # A new token takes the next free id, whichever it declares.
    ids = token_ids(tokenizer)
    free_id = max([len(tokenizer["model"].get("vocab", ())), *(token["id"] + 1 for token in added.values())])
    for token in new:
        text = token["content"]
        if not text:
            continue
        if text not in ids:
            ids[text] = free_id
            free_id += 1
        added[text] = {"id": ids[text]} | token
    return tokenizer | {"added_tokens": sorted(added.values(), key=lambda token: token["id"])}


def _named_tokens(settings: Json) -> list[Any]:
    """Returns the tokens that have a role: first the usual roles, and then the model's own."""
    own = [value for key, value in settings.items() if key.endswith("_token") and key not in _ROLES]
    extra = settings.get("extra_special_tokens")
    own += extra.values() if isinstance(extra, dict) else []
    return [token for token in (*map(settings.get, _ROLES), *own) if token_text(token)]


def _extra_tokens(settings: Json) -> list[Any]:
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
    return extra if isinstance(extra, list) else []


def _entry(token: Json) -> Json:
    """Returns the token as tokenizer.json lists it, without its id."""
    defaults = {"normalized": not token.get("special")}
    flags = {flag: bool(token.get(flag, defaults.get(flag))) for flag in _FLAGS}
    return {"content": token["content"]} | flags
