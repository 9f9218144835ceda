"""A PEFT adapter, and how it is merged into the tensors of its base model.

    merged = weight + scale * B A,  where scale is alpha / rank, or alpha / sqrt(rank) in rsLoRA

DoRA then gives each output's row of weights a length of its own. The result is what peft computes with the
adapter attached, so an adapter on only one of two tied embeddings changes only that one.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..decoder import Array
from ..errors import ModelError
from ..json_file import Json, read_json
from .config import Config
from .repository import Repository
from .tensors import StoredTensor, stored_tensors

ADAPTER_CONFIG = "adapter_config.json"

_WEIGHTS = "adapter_model.safetensors"
_MERGE_WITH_PEFT = "Merge it with PEFT's merge_and_unload(), save the result to a new folder, and score that."
_LORA_TENSOR = re.compile(
    r"(?P<module>.*)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?"
)
_EMBEDDING = re.compile(
    r"(.*\.)?(embed_tokens|embed_in|wte|word_embeddings|lm_head|embed_out)(\.base_layer)?\.weight"
)
# The other initializations, such as PiSSA's, also change the base, in a way that the adapter does not hold.
_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal", "nora")
# peft gives each variant of LoRA a key named use_NAME or NAME_config, so a later one is refused as well.
_VARIANT = re.compile(
    r"use_.*|.*_config|alora_invocation_tokens|layer_replication|lora_bias|target_parameters"
    r"|trainable_token_indices"
)
# These are implemented, or only say how training began or where it ran.
_ACCEPTED_VARIANT = re.compile(r"use_(dora|rslora)|(astra|corda|eva|loftq|lora_ga|megatron|runtime)_config")


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter's files and settings."""

    repository: Repository
    config: Config

    @classmethod
    def open(cls, repository: Repository) -> "Adapter":
        """Reads an adapter's settings. Raises ModelError for a kind that fastppl cannot merge."""
        values = read_json(repository.require(ADAPTER_CONFIG))
        config = Config(values, file=ADAPTER_CONFIG)
        config.require("peft_type", "LORA")
        config.require("task_type", "CAUSAL_LM")
        if values.get("init_lora_weights", True) not in _INITIALIZATIONS:
            config.note_unimplemented("init_lora_weights", "those that leave the base's weights as they are")
        for key, value in values.items():
            if value and _VARIANT.fullmatch(key) and not _ACCEPTED_VARIANT.fullmatch(key):
                config.require(key, None)
        config.refuse_unimplemented(_MERGE_WITH_PEFT)
        return cls(repository, config)

    @property
    def base_name(self) -> str:
        """The folder or the Hub id of the model that the adapter was trained on."""
        return self.config.get("base_model_name_or_path", "")

    @property
    def base_revision(self) -> str | None:
        """The revision of that model, if the adapter names one."""
        return self.config.get("revision", "") or None

    @cached_property
    def files(self) -> list[Path]:
        """The adapter's settings and its weights."""
        repository = self.repository
        if not repository.has(_WEIGHTS) and repository.has("adapter_model.bin"):
            raise ModelError(
                f"{repository.name} has only adapter_model.bin, which is a pickle. Load the adapter with "
                f"PEFT and call save_pretrained(), which writes {_WEIGHTS}."
            )
        return [repository.require(ADAPTER_CONFIG), repository.require(_WEIGHTS)]

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """The adapter's tensors, named by their place in the base model."""
        stored = stored_tensors(self.files[1:])
        return {name.removeprefix("base_model.model."): tensor for name, tensor in stored.items()}

    def with_own_vocabulary(self, config: Json) -> Json:
        """Returns the base's config with the size of the adapter's embeddings, if the adapter has saved any.

        A fine-tune that adds tokens resizes them.
        """
        tables = (tensor.shape for name, tensor in self.tensors.items() if _EMBEDDING.fullmatch(name))
        shape = next(tables, None)
        if not shape:
            return config
        if isinstance(config.get("text_config"), dict):
            return config | {"text_config": config["text_config"] | {"vocab_size": shape[0]}}
        return config | {"vocab_size": shape[0]}

    def scale(self, module: str, rank: int) -> float:
        """Returns the factor of a module's update, whose matrices have this `rank`."""
        configured_rank = self._for_module("r", "rank_pattern", module)
        if rank != configured_rank:
            raise ModelError(
                f"The adapter's matrices for {module} have the rank {rank}, but its {ADAPTER_CONFIG} says "
                f"{configured_rank}. The two files are not of one adapter, or its saving failed."
            )
        alpha = self._for_module("lora_alpha", "alpha_pattern", module)
        return alpha / (math.sqrt(rank) if self.config.get("use_rslora", False) else rank)

    def has_own_copy(self, module: str) -> bool:
        """Tells whether a module is in `modules_to_save`. Such a copy is tied to nothing."""
        return module.endswith(tuple(map(str, self.config.get("modules_to_save", list[object]()))))

    def _for_module(self, key: str, patterns_key: str, module: str) -> float:
        """Returns a setting, or the value of the first pattern that overrules it for this module."""
        for pattern in self.config.get(patterns_key, dict[str, object]()):
            try:
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return self.config.section(patterns_key).get(pattern, 0.0)
            except re.error:
                raise self.config.refusal(patterns_key, f"{pattern!r} is no regular expression") from None
        return self.config.get(key, 8.0)


class AdapterMerger:
    """Gives a base model's tensors as an adapter changes them.

    `rename` turns the name that a tensor has in transformers' model into the one that it is asked for by.
    """

    def __init__(self, adapter: Adapter, rename: Callable[[str], str] = str) -> None:
        self._adapter = adapter
        self._modules: dict[str, str] = {}  # These are the modules' names in transformers' model.
        self._updates: dict[str, dict[str, StoredTensor]] = {}
        self._saved: dict[str, StoredTensor] = {}  # These are whole tensors, which replace the base's.
        for key, tensor in adapter.tensors.items():
            lora = _LORA_TENSOR.fullmatch(key)
            if lora:
                name = rename(f"{lora['module']}.weight")
                self._updates.setdefault(name, {})[lora["part"]] = tensor
                self._modules[name] = lora["module"]
            elif ".original_module." not in key:  # Older versions of peft save that beside a module's copy.
                plain_key = re.sub(r"\.(base_layer|modules_to_save)\.", ".", key)
                self._saved[rename(plain_key)] = tensor
                self._modules[rename(plain_key)] = plain_key.rpartition(".")[0]
        if not self._modules:
            raise ModelError(f"{adapter.files[1]} holds no tensors. The adapter's saving has failed.")

    @property
    def names(self) -> set[str]:
        """The names of the tensors that the adapter has something for."""
        return set(self._modules)

    def merged(
        self, name: str, base: Callable[[], Array], tied_to: str | None = None, transposed: bool = False
    ) -> Array:
        """Returns the tensor `name`, which `base` reads. A `transposed` weight is [inputs, outputs]."""
        saved = self._saved.get(name)
        if not saved and tied_to in self._saved and not self._adapter.has_own_copy(self._modules[tied_to]):
            saved = self._saved[tied_to]
        weight = saved.read() if saved else base()
        if name not in self._updates:
            return weight
        if transposed or "embedding_A" in self._updates[name]:
            return np.ascontiguousarray(self._updated(name, weight.T).T)
        return self._updated(name, weight)

    def refuse_unmerged(self, names: set[str]) -> None:
        """Raises ModelError if there are any `names`, which are those that the base has no tensor for."""
        if names:
            raise ModelError(
                f"The adapter has weights for {self._modules[min(names)]}, which its base model lacks. "
                f"Check base_model_name_or_path in its {ADAPTER_CONFIG}."
            )

    def _updated(self, name: str, weight: Array) -> Array:
        """Adds the update to a `weight` of [outputs, inputs], in float32."""
        module = self._modules[name]
        if weight.ndim != 2:
            raise ModelError(f"The adapter changes {module}, which is no linear layer. {_MERGE_WITH_PEFT}")
        parts = {part.removeprefix("embedding_"): x.floats() for part, x in self._updates[name].items()}
        is_dora = self._adapter.config.get("use_dora", False)
        rank = len(np.atleast_1d(parts.get("A", [])))
        expected = {"A": (rank, *weight.shape[1:]), "B": (len(weight), rank)}
        if is_dora:
            expected["magnitude_vector"] = (len(weight),)
        found = {part: array.shape for part, array in parts.items()}
        if found != expected:
            raise ModelError(
                f"The adapter's tensors for {module} have the shapes {found}, but its base model and its "
                f"{ADAPTER_CONFIG} call for {expected}. Check base_model_name_or_path there."
            )
        merged: Array = (parts["B"] * np.float32(self._adapter.scale(module, rank))) @ parts["A"]
        merged += weight
        if is_dora:
            lengths = np.sqrt(np.einsum("ij,ij->i", merged, merged, dtype=np.float64))
            merged *= (parts["magnitude_vector"] / lengths).astype(np.float32)[:, None]
        return merged
