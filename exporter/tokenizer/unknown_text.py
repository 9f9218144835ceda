"""Finds text that a tokenizer cannot spell, and so turns into its unknown token or leaves out."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ..json_file import read_json
from .added_tokens import token_ids
from .codec import TokenDecoder, TokenIds, Tokenizer

# Hardly a vocabulary has these Chinese characters, so only their bytes tell them apart.
_RARE_CHARACTERS = [chr(code) for code in range(0x20000, 0x20040)]
_VISIBLE_CATEGORIES = "LNPS"  # These are letters, numbers, punctuation and symbols.


def encodes_any_text(tokenizer: Tokenizer) -> bool:
    """Tells whether the tokenizer falls back on bytes, as most do."""
    try:
        spellings = {tokenizer.encode(character).tobytes() for character in _RARE_CHARACTERS}
    except Exception:  # It fails on what it cannot spell, which gives an error row and no wrong figure.
        return True
    return len(spellings) == len(_RARE_CHARACTERS)


class UnknownTextFinder:
    """The checks of a text for a `tokenizer` that does not spell every text. `path` is its file."""

    def __init__(self, tokenizer: Tokenizer, path: Path) -> None:
        content = read_json(path)
        model = content["model"]
        self.unknown_id: int | None = model.get("unk_id", token_ids(content).get(model.get("unk_token")))
        self._encode = tokenizer.encode
        self._decoder = TokenDecoder(path)
        self._kept: set[str] = set()  # These characters were found not to be dropped.

    def has_unknown_token(self, ids: TokenIds) -> bool:
        """Tells whether `ids` holds the unknown token."""
        return self.unknown_id is not None and self.unknown_id in ids

    def drops_a_character(self, pieces: Iterable[str]) -> bool:
        """Tells whether a visible character of a text, which comes in `pieces`, gives no token at all."""
        for piece in pieces:
            for character in set(piece) - self._kept:
                is_visible = unicodedata.category(character)[0] in _VISIBLE_CATEGORIES
                if is_visible and not self._decoder.spelled_bytes(self._encode(character).tolist()).strip():
                    return True
                self._kept.add(character)
        return False
