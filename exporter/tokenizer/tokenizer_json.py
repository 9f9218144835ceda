"""Makes the bundle's tokenizer, which gives the ids that transformers 5 gives from the checkpoint's files."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ..bundle import FIRST_RULES
from ..checkpoint.locate import Checkpoint
from ..errors import ModelError
from ..json_file import Json, read_json
from .added_tokens import declared_tokens, token_text, with_added_tokens
from .classes import class_for, rebuild, with_mistral_pattern
from .codec import Tokenizer
from .start_token import chat_markers, document_start, embeddable, harness_start, named_tokens

# A tokenizer that marks the start of a text in another way cuts one of these differently.
_TEXT_STARTS = ("The river rose.", " The river rose.")


@dataclass(frozen=True)
class TokenizerJson:
    """A bundle's tokenizer.json, as one version of the rules makes it from a checkpoint."""

    checkpoint: Checkpoint
    rules: int
    content: Json
    settings: Json  # This is tokenizer_config.json, completed as transformers completes it.

    @classmethod
    def read(cls, checkpoint: Checkpoint, path: Path, rules: int) -> "TokenizerJson":
        """Reads the checkpoint's tokenizer.json at `path`, without its truncation, padding and dropout."""
        saved: Json = read_json(path) | {"truncation": None, "padding": None}
        if not isinstance(saved.get("model"), dict):
            raise ModelError(f"{path} holds no tokenizer model.")
        if "dropout" in saved["model"]:
            saved["model"]["dropout"] = None
        try:
            content, settings = _as_transformers_builds(checkpoint, saved)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The tokenizer's files of {checkpoint.name} are not as transformers writes them "
                f"({error!r}). Save the tokenizer again."
            ) from None
        if rules == FIRST_RULES:
            content = _under_first_rules(checkpoint, saved, content, settings)
        return cls(checkpoint, rules, content, settings)

    @property
    def fingerprint(self) -> str:
        """A hash of what cuts ordinary text, so that a checkpoint which only adds a pad token keeps it."""
        return _fingerprint(self.content)

    def write(self, path: Path) -> None:
        """Writes the tokenizer to `path` as compact JSON."""
        path.write_text(json.dumps(self.content, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")

    def start_tokens(self, prefix: list[int], size: int) -> tuple[int | None, int | None]:
        """Returns the start token of the protocol `document`, and that of `lm-eval`.

        `prefix` is what the tokenizer puts before a text, and `size` the model's number of tokens.
        """
        named = named_tokens(self.checkpoint, self.content, size)
        if self.rules == FIRST_RULES:
            first = next(iter(embeddable(size, prefix[:1]) or named), None)
            return first, first
        markers = chat_markers(self.checkpoint, self.settings)
        return (
            document_start(self.content, prefix, named, size, markers),
            harness_start(self.content, self.settings, [*embeddable(size, prefix[:1]), *named], size),
        )


def _as_transformers_builds(checkpoint: Checkpoint, saved: Json) -> tuple[Json, Json]:
    """Returns the tokenizer, and its settings."""
    settings, special_tokens_map = checkpoint.tokenizer_settings
    if not settings.get("extra_special_tokens") and "additional_special_tokens" in settings:
        settings = settings | {"extra_special_tokens": settings["additional_special_tokens"]}
    if "added_tokens_decoder" not in settings:  # That key took the place of the two older files.
        settings = settings | special_tokens_map
    added_file = checkpoint.added_tokens_file
    declared = declared_tokens(saved, settings, read_json(added_file) if added_file else {})
    content = saved
    tokenizer_class = class_for(saved, settings, checkpoint.tokenizer_model_config)
    if tokenizer_class:
        settings = tokenizer_class.special_tokens | settings
        content = rebuild(saved, tokenizer_class, settings, token_text(settings["unk_token"]))
    content = with_added_tokens(content, declared, settings)
    return with_mistral_pattern(content, settings, checkpoint.tokenizer_model_config), settings


def _under_first_rules(checkpoint: Checkpoint, saved: Json, current: Json, settings: Json) -> Json:
    """Returns the tokenizer that runs of the first rules were made with, unless it was a wrong one.

    That was tokenizer.json nearly as it is. A step of the file that transformers 5 merely leaves out, as it
    does SmolLM2's splitting of digits, does not make a run's rows wrong.
    """
    former = saved
    prefix_space = settings.get("add_prefix_space")
    if isinstance(prefix_space, bool) and (saved.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        former = saved | {"pre_tokenizer": saved["pre_tokenizer"] | {"add_prefix_space": prefix_space}}
    if _fingerprint(former) == _fingerprint(current):
        return former
    texts = [*_TEXT_STARTS, *_ordinary_tokens(former), *_ordinary_tokens(current)]
    with_mended_pattern = with_mistral_pattern(former, settings, checkpoint.config)
    if with_mended_pattern != former or _encoded(former, texts) != _encoded(current, texts):
        raise ModelError(
            f"This run was begun by an earlier fastppl, whose tokenizer for {checkpoint.name} gave other "
            "token ids than transformers gives, so its rows may be wrong. Name a new folder."
        )
    return former


def _encoded(content: Json, texts: list[str]) -> list[list[int]]:
    tokenizer = Tokenizer(content)
    return [tokenizer.encode(text).tolist() for text in texts]


def _ordinary_tokens(content: Json) -> list[str]:
    return [token["content"] for token in content.get("added_tokens", []) if not token.get("special")]


def _fingerprint(content: Json) -> str:
    model = content["model"]
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model.get("merges", [])]
    model = {key: value for key, value in model.items() if value} | {"merges": merges}
    parts = [model, _ordinary_tokens(content), content.get("normalizer"), content.get("pre_tokenizer")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
