"""Text to token ids, the same under tokenizers 0.2x and 1.x."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from ..errors import ModelError

TokenIds = NDArray[np.int32]


class Tokenizer:
    """Adds no special token. Text that spells one is ordinary text, unless it `matches_special`.

    `source` is a tokenizer.json, or the content of one.
    """

    def __init__(self, source: Path | dict[str, Any], matches_special: bool = False) -> None:
        self._compiled, self._as_text = hasattr(tokenizers.Tokenizer, "compile"), not matches_special
        try:
            loaded: Any = (
                tokenizers.Tokenizer.from_file(str(source))
                if isinstance(source, Path)
                else tokenizers.Tokenizer.from_str(json.dumps(source))
            )
            self._tokenizer = loaded.compile() if self._compiled else loaded
        except Exception as error:  # 0.2x raises Exception itself.
            name = source if isinstance(source, Path) else "tokenizer.json"
            raise ModelError(f"tokenizers {tokenizers.__version__} cannot load {name}: {error}") from None
        if not self._compiled:
            self._tokenizer.encode_special_tokens = self._as_text

    def encode(self, text: str) -> TokenIds:
        if self._compiled:
            encoding = self._tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=self._as_text
            )
            return np.from_dlpack(encoding.ids_dlpack).astype(np.int32)
        return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)

    def affixes(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer would by itself put before and after a text."""
        try:
            bare, framed = self.encode("a").tolist(), list(self._tokenizer.encode("a").ids)
        except Exception as error:
            raise ModelError(f"The tokenizer fails on the text 'a': {error}") from None
        at = next(at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare)
        return framed[:at], framed[at + len(bare) :]
