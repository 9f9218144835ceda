"""A checkpoint's tensors as a family asks for them, checked against the config."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..decoder import Architecture, Array, Linear, Norm
from ..errors import ModelError
from .adapter import Adapter, AdapterMerger
from .tensors import stored_tensors

# Older checkpoints store these masks and tables, which transformers computes afresh.
_BUFFERS = re.compile(r".*\.((attn|attention)\.(bias|masked_bias|causal_mask)|rotary_emb\.inv_freq)")
_IN_A_LAYER = re.compile(r"(.*\.)?(layers|h)\.\d+\..*")

log = logging.getLogger("fastppl")


class Weights:
    """A checkpoint's tensors, named without the base model's prefix, and with any adapter merged in.

    `prefix` is a pattern, and so is `unused`, for the names of parts that play no role in scoring text.
    """

    def __init__(
        self, files: Iterable[Path], prefix: str, unused: str | None = None, adapter: Adapter | None = None
    ) -> None:
        self._prefix = prefix
        self._unused = unused or "(?!)"
        self._stored = {self._own_name(name): tensor for name, tensor in stored_tensors(files).items()}
        self._merger = AdapterMerger(adapter, self._own_name) if adapter else None
        self._read: set[str] = set()

    def floats(self, name: str, *shape: int) -> Array:
        """Returns a tensor in float32."""
        return self._tensor(name, shape).astype(np.float32, copy=False)

    def linear(self, name: str, outputs: int, inputs: int, *, bias: bool) -> Linear:
        """Returns the `torch.nn.Linear` of this name."""
        weight = self.floats(f"{name}.weight", outputs, inputs)
        return Linear(weight, self.floats(f"{name}.bias", outputs) if bias else None)

    def conv1d(self, name: str, inputs: int, outputs: int) -> Linear:
        """Returns GPT-2's `Conv1D` of this name, which is a linear layer with a transposed weight."""
        weight = self._tensor(f"{name}.weight", (inputs, outputs), transposed=True)
        return Linear(weight.astype(np.float32, copy=False).T, self.floats(f"{name}.bias", outputs))

    def norm(self, name: str, width: int, *, bias: bool) -> Norm:
        """Returns the LayerNorm or RMSNorm of this name."""
        gain = self.floats(f"{name}.weight", width)
        return Norm(gain, self.floats(f"{name}.bias", width) if bias else None)

    def embeddings(self, source: str, output: str, arch: Architecture, tied: bool) -> tuple[Array, Array]:
        """Returns the input and output tables as stored.

        Tied ones may be under either name. If both are there and differ, transformers does not tie them.
        """
        shape = arch.vocabulary, arch.width
        output = self._own_name(output)
        if not tied:
            return self._tensor(source, shape), self._tensor(output, shape)
        stored = [name for name in (source, output) if name in self._stored] or [source]
        read_stored = cache(self._stored_tensor)
        tables = []
        for name, stored_name, other in (source, stored[0], output), (output, stored[-1], source):
            self._read.add(name)
            table = self._merged(name, partial(read_stored, stored_name), tied_to=other)
            tables.append(_checked(name, table, shape))
        return tables[0], tables[1]

    def check_unread(self) -> None:
        """Checks the tensors of the checkpoint and of its adapter that the model has not asked for."""

        def unread(names: Iterable[str]) -> set[str]:
            return {name for name in names if name not in self._read and not re.fullmatch(self._unused, name)}

        check_ignored_tensors(unread(self._stored))
        if self._merger:
            self._merger.refuse_unmerged(unread(self._merger.names))

    def _own_name(self, name: str) -> str:
        """Strips the prefix. GPT-NeoX's head was renamed in transformers 5, and files have either name."""
        return re.sub(r"^embed_out\.", "lm_head.", re.sub(f"^{self._prefix}", "", name))

    def _tensor(self, name: str, shape: tuple[int, ...], transposed: bool = False) -> Array:
        self._read.add(name)
        tensor = self._merged(name, partial(self._stored_tensor, name), transposed=transposed)
        return _checked(name, tensor, shape)

    def _merged(
        self, name: str, base: Callable[[], Array], tied_to: str | None = None, transposed: bool = False
    ) -> Array:
        return self._merger.merged(name, base, tied_to, transposed) if self._merger else base()

    def _stored_tensor(self, name: str) -> Array:
        if name not in self._stored:
            _refuse_unmerged_lora(self._stored)
            raise ModelError(f"The checkpoint has no tensor {name}, which its config.json calls for.")
        return self._stored[name].read()


def check_ignored_tensors(names: Iterable[str]) -> None:
    """Passes over the tensors that the model's class has no use for, as transformers does.

    Further heads go without a word. A tensor within a layer gets a warning, since the config may be wrong.
    """
    ignored = sorted(name for name in names if not _BUFFERS.fullmatch(name))
    _refuse_unmerged_lora(ignored)
    in_layers = list(filter(_IN_A_LAYER.fullmatch, ignored))
    if in_layers:
        log.warning(
            "config.json has no use for %d of the checkpoint's tensors, such as %s. They are left out, as "
            "transformers leaves them out.",
            len(in_layers),
            in_layers[0],
        )


def _refuse_unmerged_lora(names: Iterable[str]) -> None:
    """Refuses the state of a whole PEFT model. It lacks the adapter's settings, so it cannot be merged."""
    for name in names:
        if ".lora_" in name:
            raise ModelError(
                f"The checkpoint holds an adapter's tensors, such as {name}, but no adapter_config.json. "
                "Save the model with PEFT's save_pretrained(), and score that."
            )


def _checked(name: str, tensor: Array, shape: tuple[int, ...]) -> Array:
    if tensor.shape != shape:
        raise ModelError(f"Tensor {name} has the shape {tensor.shape}, but config.json implies {shape}.")
    return tensor
