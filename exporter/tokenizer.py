"""Text to token ids, the same under tokenizers 0.2x and 1.x."""

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from .errors import ModelError

Ids = NDArray[np.int32]


class Tokenizer:
    """Adds no special token, and reads text that spells one as ordinary text."""

    def __init__(self, path: Path) -> None:
        self._compiled = hasattr(tokenizers.Tokenizer, "compile")
        try:
            loaded: Any = tokenizers.Tokenizer.from_file(str(path))
            self._tokenizer = loaded.compile() if self._compiled else loaded
        except Exception as error:  # 0.2x raises Exception itself.
            raise ModelError(f"tokenizers {tokenizers.__version__} cannot load {path}: {error}") from None
        if not self._compiled:
            self._tokenizer.encode_special_tokens = True

    def encode(self, text: str) -> Ids:
        if self._compiled:
            encoding = self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True)
            return np.from_dlpack(encoding.ids_dlpack).astype(np.int32)
        return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)
