"""Reads the tensors of safetensors files, one at a time."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16.)
import numpy as np
from safetensors import SafetensorError, safe_open

from ..decoder import Array
from ..errors import ModelError, quantized_weights

# torch.compile, DistributedDataParallel, FSDP, activation checkpointing and TRL's value head each wrap a
# model or a layer, and put a name of their own into those of its tensors.
WRAPPERS = r"(?<![^.])(?:_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module|pretrained_model)\."


class StoredTensor(NamedTuple):
    """A tensor in a safetensors file."""

    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> Array:
        """Returns the tensor in its own float type."""
        if self.dtype == "F64":
            raise ModelError(f"Tensor {self.key} is F64; fastppl reads F32, F16 and BF16 weights.")
        if self.dtype not in ("F32", "F16", "BF16"):
            raise quantized_weights(str(self.path), f"its tensor {self.key} is {self.dtype}")
        with _open(self.path) as file:  # It is opened anew, so that earlier tensors' pages leave memory.
            return np.asarray(file.get_tensor(self.key))

    def floats(self) -> Array:
        """Returns the tensor in float32."""
        return self.read().astype(np.float32, copy=False)


def stored_tensors(files: Iterable[Path]) -> dict[str, StoredTensor]:
    """Returns the files' tensors by the names that they have without any wrapper."""
    tensors = {}
    for path in files:
        with _open(path) as file:
            for key in file.offset_keys():
                header = file.get_slice(key)
                tensor = StoredTensor(path, key, tuple(header.get_shape()), header.get_dtype())
                tensors[re.sub(WRAPPERS, "", key)] = tensor
    return tensors


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or not a safetensors file: {error}") from None
