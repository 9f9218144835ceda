"""Tokens as readable text."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

from ..json_file import read_json
from .classes import is_byte_level

# A byte-level vocabulary writes the printable bytes as themselves, and the others from U+0100 on.
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = dict(enumerate((byte for byte in range(256) if byte not in _PRINTED), 256))
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")


class TokenDecoder:
    def __init__(self, tokenizer: Path) -> None:
        content = read_json(tokenizer)
        entries = content["model"].get("vocab", {})
        pieces = (
            entries.items()
            if isinstance(entries, dict)
            else ((each[0], at) for at, each in enumerate(entries))
        )
        byte_level = is_byte_level(content)
        self._bytes = {at: _bytes_of(piece, byte_level) for piece, at in pieces}
        self._bytes |= {each["id"]: each["content"].encode() for each in content.get("added_tokens", [])}

    def __call__(self, ids: Iterable[int]) -> list[str]:
        """A character of several tokens belongs to the last of them, so the strings join into the text."""
        decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        return [decode(self._bytes.get(each, b"")) for each in ids]

    def joined(self, ids: Iterable[int]) -> bytes:
        """Returns the bytes that these tokens spell."""
        return b"".join(self._bytes.get(token, b"") for token in ids)


def _bytes_of(piece: str, byte_level: bool) -> bytes:
    if byte_level:
        return piece.translate(_BYTE_OF).encode("latin-1", "backslashreplace")
    fallback = _FALLBACK.fullmatch(piece)
    return bytes.fromhex(fallback[1]) if fallback else piece.replace("▁", " ").encode()
