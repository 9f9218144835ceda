"""Turns text into token ids, the same under tokenizers 0.2x and 1.x, and ids back into readable text."""

import codecs
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from ..errors import ModelError
from ..json_file import Json, read_json
from .added_tokens import vocabulary_pieces
from .classes import is_byte_level

TokenIds = NDArray[np.int32]

# A byte-level vocabulary writes the printable bytes as themselves, and the others from U+0100 on.
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = dict(enumerate((byte for byte in range(256) if byte not in _PRINTED), 256))
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer:
    """The tokenizer in `source`, which is a tokenizer.json or the content of one.

    Text that spells a special token is ordinary text, unless the tokenizer `matches_special`.
    """

    def __init__(self, source: Path | Json, matches_special: bool = False) -> None:
        self._compiled = hasattr(tokenizers.Tokenizer, "compile")
        self._as_text = not matches_special
        try:
            if isinstance(source, Path):
                loaded: Any = tokenizers.Tokenizer.from_file(str(source))
            else:
                loaded = tokenizers.Tokenizer.from_str(json.dumps(source))
            self._tokenizer = loaded.compile() if self._compiled else loaded
        except Exception as error:  # 0.2x raises Exception itself.
            name = source if isinstance(source, Path) else "tokenizer.json"
            raise ModelError(f"tokenizers {tokenizers.__version__} cannot load {name}: {error}") from None
        if not self._compiled:
            self._tokenizer.encode_special_tokens = self._as_text

    @classmethod
    def with_escape(cls, path: Path, markers: Collection[str], escape: str) -> Self:
        """Returns a tokenizer that takes one of the added tokens `markers` for text if `escape` is inside it.

        The markers are matched first, and a later step takes the escape out.
        """
        content = read_json(path)
        added = content["added_tokens"]
        pattern = {"String": escape}
        are_normalized = any(token["normalized"] for token in added if token["content"] in markers)
        if are_normalized and content.get("normalizer") and not content.get("pre_tokenizer"):
            # SentencePiece's normalizer adds spaces, so these markers must still be matched after it.
            split = {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": False}
            return cls(content | {"pre_tokenizer": split}, matches_special=True)
        steps = [{"type": "Replace", "pattern": pattern, "content": ""}, content.get("normalizer")]
        normalizer = {"type": "Sequence", "normalizers": list(filter(None, steps))}
        added = [token | {"normalized": False} if token["content"] in markers else token for token in added]
        return cls(content | {"normalizer": normalizer, "added_tokens": added}, matches_special=True)

    def encode(self, text: str) -> TokenIds:
        """Returns the ids of `text`, with no special token added."""
        if self._compiled:
            encoding = self._tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=self._as_text
            )
            return np.from_dlpack(encoding.ids_dlpack).astype(np.int32)
        return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)

    def affixes(self) -> tuple[list[int], list[int]]:
        """Returns the special tokens that the tokenizer would by itself put before and after a text."""
        try:
            bare = self.encode("a").tolist()
            framed = list(self._tokenizer.encode("a").ids)
        except Exception as error:
            raise ModelError(f"The tokenizer fails on the text 'a': {error}") from None
        start = next(index for index in range(len(framed) + 1) if framed[index : index + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]


class TokenDecoder:
    """The bytes of each token in the tokenizer.json `tokenizer`."""

    def __init__(self, tokenizer: Path) -> None:
        content = read_json(tokenizer)
        byte_level = is_byte_level(content)
        self._bytes = {token: _bytes_of(piece, byte_level) for piece, token in vocabulary_pieces(content)}
        added = content.get("added_tokens", [])
        self._bytes |= {token["id"]: token["content"].encode() for token in added}
        # For the text of each added token, this tells whether it is a special one.
        self.added_tokens = {token["content"]: bool(token.get("special")) for token in added}

    def __call__(self, ids: Iterable[int]) -> list[str]:
        """Returns a string for each token. A character of several tokens belongs to the last of them."""
        decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        return list(map(decode, self.bytes_of_each(ids)))

    def bytes_of_each(self, ids: Iterable[int]) -> list[bytes]:
        """Returns the bytes of each token."""
        return [self._bytes.get(token, b"") for token in ids]

    def spelled_bytes(self, ids: Iterable[int]) -> bytes:
        """Returns the bytes that these tokens spell."""
        return b"".join(self.bytes_of_each(ids))


def _bytes_of(piece: str, byte_level: bool) -> bytes:
    if byte_level:
        return piece.translate(_BYTE_OF).encode("latin-1", "backslashreplace")
    fallback = _FALLBACK.fullmatch(piece)
    return bytes.fromhex(fallback[1]) if fallback else piece.replace("▁", " ").encode()
