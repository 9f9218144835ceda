"""Tells whether the weights beside an adapter are its base, or the result of merging it into that base.

Both kinds of folder have the same files. So a few tensors are set against those of the model that the adapter
names as its base.
"""

import logging
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import ModelError
from .adapter import ADAPTER_CONFIG, Adapter, AdapterMerger
from .locate import Checkpoint
from .tensors import StoredTensor, stored_tensors

_COMPARED_TENSORS = 8
_BEFORE_LAYER = re.compile(r"^(?!.*vis(ion|ual)).*?(?=\b(layers|h)\.\d+\.)")  # Saves differ in this prefix.

log = logging.getLogger("fastppl")


def refuse_already_merged(checkpoint: Checkpoint, adapter: Adapter) -> None:
    """Raises ModelError if the checkpoint's own weights include its adapter. Warns if nothing can tell."""
    is_merged = None
    with suppress(ModelError):
        is_merged = _is_merged(checkpoint, adapter)
    if is_merged:
        raise ModelError(
            f"The weights in {checkpoint.name} are those of {adapter.base_name} with the adapter already "
            f"merged in, so it would be applied twice. Move {ADAPTER_CONFIG} out of the folder, or out of a "
            "local copy of it."
        )
    if is_merged is None:
        log.warning(
            "The adapter is merged into the weights that lie beside it. Its named base is not at hand to "
            "show whether those already include it. If they do, move %s out of the folder.",
            ADAPTER_CONFIG,
        )


def _is_merged(checkpoint: Checkpoint, adapter: Adapter) -> bool | None:
    """Tells whether the weights are nearer to the merged base than to the plain one, or returns None."""
    # A local folder's base is not looked up on the Hub, since its name may be a private path.
    if not adapter.base_name or not (checkpoint.commit or _is_on_this_machine(adapter)):
        return None
    base = Checkpoint.locate(adapter.base_name, adapter.base_revision)
    if base.adapter or base.graph or (base.needs_download and not checkpoint.commit):
        return None
    own = _layer_tensors(checkpoint)
    original = _layer_tensors(base)
    merger = AdapterMerger(adapter, _within_layers)
    names = sorted(merger.names & own.keys() & original.keys())
    names = [name for name in names if own[name].shape == original[name].shape][:_COMPARED_TENSORS]
    transposed = adapter.config.get("fan_in_fan_out", False)
    to_merged = 0.0
    to_plain = 0.0
    for name in names:
        weight = own[name].floats()
        merged = merger.merged(name, original[name].floats, transposed=transposed)
        if merged.shape == weight.shape:
            to_merged += float(np.square(weight - merged).sum())
            to_plain += float(np.square(weight - original[name].floats()).sum())
    return to_merged < to_plain if names else None


def _is_on_this_machine(adapter: Adapter) -> bool:
    if Path(adapter.base_name).is_dir():
        return True
    from huggingface_hub import errors, try_to_load_from_cache

    with suppress(errors.HFValidationError):
        config = try_to_load_from_cache(adapter.base_name, "config.json", revision=adapter.base_revision)
        return isinstance(config, str)
    return False


def _layer_tensors(checkpoint: Checkpoint) -> dict[str, StoredTensor]:
    return {_within_layers(name): tensor for name, tensor in stored_tensors(checkpoint.weight_files).items()}


def _within_layers(name: str) -> str:
    return _BEFORE_LAYER.sub("", name)
