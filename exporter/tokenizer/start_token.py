"""Chooses the token that each window of a document begins with."""

import re
from collections.abc import Iterable

from ..bundle import Bundle
from ..checkpoint.config import Config
from ..checkpoint.locate import Checkpoint
from ..json_file import Json, read_json
from .added_tokens import token_ids, token_text

_BRACKETED = re.compile(r"<.+>|\[.+\]")
_TURN_MARKER = re.compile(r"(?i)im_(start|end)|turn|eot|eom|header|user|human|assistant|system|^<\|end\|>$")
_TEXT_BOUNDARY = re.compile(r"(?i)text|sentence|seq|bos|eos|^</?s>$")
_BOS = re.compile(r"(?i)<s>|\W+(bos|(start|begin).?of.?(text|sentence))\W+")
_GENAI_DEFAULT_BOS = 1  # genai's builder also writes this id for a model that has no BOS.
# These are the names of an end-of-text token, the surest first.
_END_OF_TEXT = (r"(?i)\W+end.?of.?text\W+", r"(?i)\W+end.?of.?sentence\W+", r"(?i)</s>|\W+eos(_token)?\W+")


def named_tokens(checkpoint: Checkpoint, tokenizer: Json, vocabulary: int) -> list[int]:
    """Returns the tokenizer's BOS, the config's, and then their EOS, if the model has rows for them."""
    ids = token_ids(tokenizer)
    # A tokenizer from elsewhere brings the ids of its own model's config.
    configs = [_with_text_config(config) for config in (checkpoint.tokenizer_model_config, checkpoint.config)]
    for config in configs:
        if checkpoint.is_from_genai and config.get("bos_token_id") == _GENAI_DEFAULT_BOS:
            is_real = any(
                _BOS.fullmatch(piece) for piece, token in ids.items() if token == _GENAI_DEFAULT_BOS
            )
            config["bos_token_id"] = _GENAI_DEFAULT_BOS if is_real else None
    candidates: list[object] = []
    for role in ("bos_token", "eos_token"):
        candidates += [ids.get(token_text(file.get(role)) or "") for file in checkpoint.tokenizer_settings]
        for config in configs:
            configured = config.get(f"{role}_id")
            candidates += configured if isinstance(configured, list) else [configured]
    return embeddable(vocabulary, candidates)


def _with_text_config(config: Json) -> Json:
    return Config(config).get("text_config", dict[str, object]()) | config


def embeddable(vocabulary: int, candidates: Iterable[object]) -> list[int]:
    """Returns the ids that a model with a vocabulary of this size has rows for."""
    return [token for token in candidates if isinstance(token, int) and 0 <= token < vocabulary]


def document_start(
    tokenizer: Json, prefix: list[int], named: list[int], vocabulary: int, chat_markers: str = ""
) -> int | None:
    """Returns the token that plain text followed in training, or None if no token can be that one.

    `prefix` is what the tokenizer itself puts before a text. That is its BOS, whatever it calls it: XGLM's is
    </s>. `named` are the tokens that the checkpoint calls BOS or EOS. A fine-tune for chat often gives those
    names to the markers of its turns, which `chat_markers` spells.
    """
    if embeddable(vocabulary, prefix[:1]):
        return prefix[0]
    pieces = {token: piece for piece, token in token_ids(tokenizer).items()}
    special = {token["id"] for token in tokenizer.get("added_tokens", []) if token.get("special")}

    def is_word_piece(token: int) -> bool:
        return token in pieces and token not in special and not _BRACKETED.fullmatch(pieces[token])

    def is_turn_marker(token: int) -> bool:
        piece = pieces.get(token)
        if piece is None or _TEXT_BOUNDARY.search(piece):
            return False
        return piece in chat_markers or bool(_TURN_MARKER.search(piece))

    candidates = [token for token in named if not is_word_piece(token)]
    if candidates and is_turn_marker(candidates[0]):
        controls = [token for token in embeddable(vocabulary, pieces) if not is_word_piece(token)]
        ends = [token for name in _END_OF_TEXT for token in controls if re.fullmatch(name, pieces[token])]
        candidates = ends + candidates
    return candidates[0] if candidates else None


def start_of_first_format(bundle: Bundle, prefix: list[int]) -> int | None:
    """Returns the start token for a bundle of format 1, which recorded its BOS or EOS whatever that was."""
    size = bundle.manifest.vocabulary
    named = embeddable(size, [bundle.manifest.start_token])
    return document_start(read_json(bundle.tokenizer), prefix, named, size)


def chat_markers(checkpoint: Checkpoint, settings: Json) -> str:
    """Returns the chat template, with the EOS spelled out if the template ends its turns with that."""
    template = str(settings.get("chat_template", ""))
    if checkpoint.chat_template_file:
        template = checkpoint.chat_template_file.read_text("utf-8", "replace")
    return template.replace("eos_token", token_text(settings.get("eos_token")) or "")


def harness_start(tokenizer: Json, settings: Json, named: list[int], vocabulary: int) -> int | None:
    """Returns the token that lm-eval puts before a text: the tokenizer's BOS, or else its EOS."""
    ids = token_ids(tokenizer)
    own = [ids.get(token_text(settings.get(role)) or "") for role in ("bos_token", "eos_token")]
    return next(iter(embeddable(vocabulary, own) or named), None)
