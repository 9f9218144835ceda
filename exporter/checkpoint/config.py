"""Reads config.json so that no setting goes unnoticed."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from ..errors import ModelError

T = TypeVar("T")
Number = TypeVar("Number", int, float)

# Settings for training, generation, other heads or bookkeeping. None changes a log-probability.
_INERT = re.compile(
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


class Config:
    """Each read marks a key as understood; `finish` refuses the rest. A null counts as absent."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self._nulls = values.keys() - self._values.keys()
        self._unread = set(self._values)
        self._prefix = prefix

    def get(self, key: str, default: T) -> T:
        self.ignore(key)
        value: T = self._values.get(key, default)
        allowed = (int, float) if isinstance(default, float) else (type(default),)
        if type(value) not in allowed:
            raise self.refusal(key, f"it should be of type {type(default).__name__}")
        return value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def size(self, key: str, default: Number) -> Number:
        if not (value := self.get(key, default)) > 0:
            raise self.refusal(key, "it should be positive" if key in self else "it is needed")
        return value

    def unless_null(self, key: str, default: Number) -> Number | None:
        """For a size that a null turns off, and that is `default` where the key is absent."""
        return None if key in self._nulls else self.size(key, default)

    def each(self, key: str, count: int, kind: type | tuple[type, ...]) -> list[Any]:
        """A list of `count` values."""
        values = self.get(key, list[Any]())
        if len(values) != count or not all(isinstance(value, kind) for value in values):
            raise self.refusal(key, f"it should be a list of {count} values")
        return values

    def choice(self, key: str, default: str, options: Mapping[str, T]) -> T:
        if (value := self.get(key, default)) not in options:
            raise self.refusal(key, f"fastppl implements {', '.join(options)}")
        return options[value]

    def require(self, key: str, value: object) -> None:
        """Accepts a setting only at the one value that is implemented."""
        self.ignore(key)
        if self._values.get(key, value) != value:
            raise self.refusal(key, f"fastppl implements only {value!r}")

    def section(self, key: str) -> "Config":
        return Config(self.get(key, {}), f"{self._prefix}{key}.")

    def ignore(self, *keys: str) -> None:
        self._unread.difference_update(keys)

    def finish(self) -> None:
        if unknown := sorted(key for key in self._unread if not _INERT.fullmatch(key)):
            raise self.refusal(
                unknown[0],
                "fastppl does not implement that setting. If it has no effect on the model's output, "
                "remove it from a local copy of the checkpoint",
            )

    def refusal(self, key: str, reason: str) -> ModelError:
        return ModelError(
            f"config.json sets {self._prefix}{key} = {self._values.get(key)!r:.200}, but {reason}."
        )
