"""Reads safetensors one tensor at a time, checking names and shapes against the config."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16.)
import numpy as np
from safetensors import SafetensorError, safe_open

from ..decoder import Architecture, Array, Linear, Norm
from ..errors import ModelError

# Older checkpoints store these masks and tables, which transformers computes afresh.
BUFFERS = r".*\.((attn|attention)\.(bias|masked_bias|causal_mask)|rotary_emb\.inv_freq)"


class Weights:
    """A checkpoint's tensors, named without the base model's prefix, which they may or may not carry.

    `prefix` is a pattern, and so is `unused`, for the names of parts that play no role in scoring text.
    """

    def __init__(self, files: Iterable[Path], prefix: str, unused: str | None = None) -> None:
        self._places: dict[str, tuple[Path, str]] = {}
        for path in files:
            with _open(path) as file:
                self._places |= {re.sub(f"^{prefix}", "", key): (path, key) for key in file.offset_keys()}
        ignored = f"{BUFFERS}|{unused}" if unused else BUFFERS
        self._unread = {name for name in self._places if not re.fullmatch(ignored, name)}

    def floats(self, name: str, *shape: int) -> Array:
        """Returns a tensor in float32."""
        return self._tensor(name, *shape).astype(np.float32, copy=False)

    def linear(self, name: str, outputs: int, inputs: int, *, bias: bool) -> Linear:
        """Returns the `torch.nn.Linear` of this name."""
        weight = self.floats(f"{name}.weight", outputs, inputs)
        return Linear(weight, self.floats(f"{name}.bias", outputs) if bias else None)

    def norm(self, name: str, width: int, *, bias: bool) -> Norm:
        """Returns the LayerNorm or RMSNorm of this name."""
        gain = self.floats(f"{name}.weight", width)
        return Norm(gain, self.floats(f"{name}.bias", width) if bias else None)

    def embeddings(self, source: str, output: str, arch: Architecture, tied: bool) -> tuple[Array, Array]:
        """Returns the input and output tables as stored. Tied ones may be under either name, or both."""
        shape = arch.vocabulary, arch.width
        if not tied:
            return self._tensor(source, *shape), self._tensor(output, *shape)
        names = [name for name in (source, output) if name in self._places] or [source]
        table = self._tensor(names[0], *shape)
        if len(names) == 2 and not np.array_equal(table, self._tensor(output, *shape)):
            raise ModelError(
                f"config.json ties {output} to {source}, but the two differ. "
                "Set tie_word_embeddings to false to use both."
            )
        return table, table

    def refuse_unread(self) -> None:
        """Raises ModelError if the checkpoint holds a tensor that has not been read."""
        if self._unread:
            raise ModelError(
                f"The checkpoint holds the tensor {min(self._unread)}, which its config.json has no use for. "
                "A score without it could be wrong."
            )

    def _tensor(self, name: str, *shape: int) -> Array:
        if name not in self._places:
            raise ModelError(f"The checkpoint has no tensor {name}, which its config.json calls for.")
        path, key = self._places[name]
        self._unread.discard(name)
        with _open(path) as file:  # It is opened anew, so that the pages of earlier tensors leave memory.
            header = file.get_slice(key)
            if header.get_dtype() not in ("F32", "F16", "BF16"):
                raise ModelError(
                    f"Tensor {key} is {header.get_dtype()}; fastppl reads F32, F16 and BF16 weights."
                )
            found = tuple(header.get_shape())
            if found != shape:
                raise ModelError(f"Tensor {key} has the shape {found}, but config.json implies {shape}.")
            return np.asarray(file.get_tensor(key))


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or not a safetensors file: {error}") from None
