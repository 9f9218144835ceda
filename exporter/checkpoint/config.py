"""Reads config.json so that no setting goes unnoticed."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from ..errors import ModelError

T = TypeVar("T")
Number = TypeVar("Number", int, float)

# These are for training, generation, other heads or bookkeeping. None changes a log-probability.
_IGNORED = re.compile(
    r"""_.* | .*_version | .*_token_id | .*dropout.* | .*pdrop | summary_.* | output_.* | return_dict.*
    | architectures | model_type | name_or_path | (torch_)?dtype | initializer_range | use_cache
    | gradient_checkpointing | torchscript | use_bfloat16 | tf_legacy_loss | chunk_size_feed_forward
    | attn_implementation | cache_implementation | is_decoder
    | id2label | label2id | num_labels | problem_type
    | finetuning_task | task_specific_params | tokenizer_class | prefix | transformers\.js_config
    | (max|min)_length | (max|min)_new_tokens | do_sample | early_stopping | num_beams | num_beam_groups
    | num_return_sequences | temperature | top_k | top_p | typical_p | .*_penalty | bad_words_ids
    | .*no_repeat_ngram_size | .*suppress_tokens | remove_invalid_values | unsloth_fixed""",
    re.VERBOSE,
)
_COMMON_KEYS = {
    "context": """max_position_embeddings n_positions max_seq_len max_sequence_length max_target_positions
        context_length n_ctx""",
    "width": "hidden_size n_embd n_embed d_model",
    "heads": "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads",
}


class Config:
    """A config that notes which keys are read, so that it can refuse the rest. A null counts as absent."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self._nulls = values.keys() - self._values.keys()
        self._unread = set(self._values)
        self._prefix = prefix

    def get(self, key: str, default: T) -> T:
        """Returns a setting, which must have the type of `default`."""
        self.ignore(key)
        value: T = self._values.get(key, default)
        allowed = (int, float) if isinstance(default, float) else (type(default),)
        if type(value) not in allowed:
            raise self.refusal(key, f"it should be of type {type(default).__name__}")
        return value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def positive(self, key: str, default: Number) -> Number:
        """Returns a positive number. A `default` of zero makes the setting a required one."""
        value = self.get(key, default)
        if not value > 0:
            raise self.refusal(key, "it should be positive" if key in self else "it is needed")
        return value

    def optional(self, key: str, default: Number) -> Number | None:
        """Returns a positive number, or None for a null. A `default` of zero makes an absent key None too."""
        is_off = key in self._nulls or (key not in self and not default)
        return None if is_off else self.positive(key, default)

    def list_of(self, key: str, count: int, kind: type | tuple[type, ...]) -> list[Any]:
        """Returns a list that must have `count` values of the type `kind`."""
        values = self.get(key, list[Any]())
        if len(values) != count or not all(isinstance(value, kind) for value in values):
            raise self.refusal(key, f"it should be a list of {count} values")
        return values

    def choice(self, key: str, default: str, options: Mapping[str, T]) -> T:
        """Returns the one of `options` that a setting names."""
        value = self.get(key, default)
        if value not in options:
            raise self.refusal(key, f"fastppl implements {', '.join(options)}")
        return options[value]

    def require(self, key: str, value: object) -> None:
        """Accepts a setting only at the one value that is implemented."""
        self.ignore(key)
        if self._values.get(key, value) != value:
            raise self.refusal(key, f"fastppl implements only {value!r}")

    def section(self, key: str) -> "Config":
        """Returns the config that is nested under `key`, which is empty if the key is absent."""
        return Config(self.get(key, {}), f"{self._prefix}{key}.")

    def ignore(self, *keys: str) -> None:
        """Accepts these keys with any value."""
        self._unread.difference_update(keys)

    def refuse_unread(self) -> None:
        """Raises ModelError if a key that might change the model's output has not been read."""
        unknown = [key for key in self._unread if not _IGNORED.fullmatch(key)]
        if unknown:
            raise self.refusal(
                min(unknown),
                "fastppl does not implement that setting. If it has no effect on the model's output, "
                "remove it from a local copy of the checkpoint",
            )

    def refusal(self, key: str, reason: str) -> ModelError:
        """Returns the error that names a setting, its value, and the `reason` why that is refused."""
        setting = f"{self._prefix}{key} = {self._values.get(key)!r:.200}"
        return ModelError(f"config.json sets {setting}, but {reason}.")


def common_size(values: Mapping[str, Any], size: str, default: int) -> int:
    """Returns the context, width or heads of a model of any architecture. BLOOM, for one, has no context."""
    found = map(values.get, _COMMON_KEYS[size].split())
    return next((value for value in found if type(value) is int and value > 0), default)
