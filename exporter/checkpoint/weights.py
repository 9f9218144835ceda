"""Reads safetensors one tensor at a time, checking names and shapes against the config."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from ..decoder import Array, Linear, Norm
from ..errors import ModelError

# Masks and tables that older checkpoints store, and that transformers computes afresh.
BUFFER = r".*\.((attn|attention)\.(bias|masked_bias|causal_mask)|rotary_emb\.inv_freq)"


class Weights:
    """Names are given without the base model's prefix, which a checkpoint may or may not carry.

    `prefix` is a pattern, and so is `unused`, for the names of parts that play no role in scoring text.
    """

    def __init__(self, files: Iterable[Path], prefix: str, unused: str | None = None) -> None:
        self._places: dict[str, tuple[Path, str]] = {}
        for path in files:
            with _open(path) as file:
                self._places |= {re.sub(f"^{prefix}", "", key): (path, key) for key in file.offset_keys()}
        spare = re.compile("|".join(filter(None, (BUFFER, unused))))
        self._unread = {name for name in self._places if not spare.fullmatch(name)}

    def stored(self, name: str, *shape: int) -> Array:
        """The tensor in the type that it was saved in."""
        if name not in self._places:
            raise ModelError(f"The checkpoint has no tensor {name}, which its config.json calls for.")
        path, key = self._places[name]
        self._unread.discard(name)
        with _open(path) as file:  # Opened anew, so that the pages of earlier tensors leave memory.
            header = file.get_slice(key)
            if (dtype := header.get_dtype()) not in ("F32", "F16", "BF16"):
                raise ModelError(f"Tensor {key} is {dtype}; fastppl reads F32, F16 and BF16 weights.")
            if (found := tuple(header.get_shape())) != shape:
                raise ModelError(f"Tensor {key} has the shape {found}, but config.json implies {shape}.")
            tensor: Array = file.get_tensor(key)
        return tensor

    def floats(self, name: str, *shape: int) -> Array:
        return self.stored(name, *shape).astype(np.float32, copy=False)

    def linear(self, name: str, outputs: int, inputs: int, *, bias: bool) -> Linear:
        weight = self.floats(f"{name}.weight", outputs, inputs)
        return Linear(weight, self.floats(f"{name}.bias", outputs) if bias else None)

    def norm(self, name: str, width: int, *, bias: bool) -> Norm:
        gain = self.floats(f"{name}.weight", width)
        return Norm(gain, self.floats(f"{name}.bias", width) if bias else None)

    def embeddings(self, source: str, output: str, shape: tuple[int, int], tied: bool) -> tuple[Array, Array]:
        """The input and output tables. Tied ones may be saved under either name, or both."""
        if not tied:
            return self.stored(source, *shape), self.stored(output, *shape)
        names = [name for name in (source, output) if name in self._places] or [source]
        table = self.stored(names[0], *shape)
        if len(names) == 2 and not np.array_equal(table, self.stored(output, *shape)):
            raise ModelError(
                f"config.json ties {output} to {source}, but the two differ. "
                "Set tie_word_embeddings to false to use both."
            )
        return table, table

    def finish(self) -> None:
        if self._unread:
            raise ModelError(
                f"The checkpoint holds the tensor {min(self._unread)}, which its config.json has no use for. "
                "A score without it could be wrong."
            )


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or not a safetensors file: {error}") from None
