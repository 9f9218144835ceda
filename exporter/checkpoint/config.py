"""Reads config.json as transformers does: a key that the family's class does not read has no effect."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ..errors import ModelError

T = TypeVar("T")
Number = TypeVar("Number", int, float)

_COMMON_KEYS = {
    "context": """max_position_embeddings n_positions max_seq_len max_sequence_length max_target_positions
        context_length n_ctx""",
    "width": "hidden_size n_embd n_embed d_model",
    "heads": "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads",
    "head size": "head_dim",
}


class Config:
    """A config, or a section of one. A null counts as absent.

    A value that no model could have is refused at once. The settings that are not implemented are gathered,
    so that `refuse_unimplemented` names them all.
    """

    def __init__(self, values: Mapping[str, Any], file: str = "config.json") -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self._nulls = values.keys() - self._values.keys()
        self._file = file
        self._prefix = ""
        self._unimplemented: list[str] = []

    def get(self, key: str, default: T) -> T:
        """Returns a setting, which must have the type of `default`."""
        value: T = self._value(key, default)
        allowed = (int, float) if isinstance(default, float) else (type(default),)
        if type(value) not in allowed:
            raise self.refusal(key, f"it should be of type {type(default).__name__}")
        return value

    def __contains__(self, key: str) -> bool:
        return self._value(key, None) is not None

    def positive(self, key: str, default: Number) -> Number:
        """Returns a positive number. A `default` of zero makes the setting a required one."""
        value = self.get(key, default)
        if not value > 0:
            raise self.refusal(key, "it should be positive" if key in self else "it is needed")
        return value

    def optional(self, key: str, default: Number) -> Number | None:
        """Returns a positive number, or None for a null. A `default` of zero makes an absent key None too."""
        is_off = key not in self and (key in self._nulls or not default)
        return None if is_off else self.positive(key, default)

    def list_of(self, key: str, count: int, kind: type | tuple[type, ...]) -> list[Any]:
        """Returns a list that must have `count` values of the type `kind`."""
        values = self.get(key, list[Any]())
        if len(values) != count or not all(isinstance(value, kind) for value in values):
            raise self.refusal(key, f"it should be a list of {count} values")
        return values

    def choice(self, key: str, default: str, options: Mapping[str, T]) -> T:
        """Returns the one of `options` that a setting names. For any other name it notes a refusal."""
        value = self.get(key, default)
        if value not in options:
            self.note_unimplemented(key, ", ".join(options))
        return options.get(value, options[default])

    def require(self, key: str, value: object) -> None:
        """Notes a refusal unless a setting is absent, or has the one value that is implemented."""
        if self._value(key, value) != value:
            self.note_unimplemented(key, "models without it" if value is None else repr(value))

    def section(self, key: str, **overrides: object) -> "Config":
        """Returns the config that is nested under `key`, which is empty if the key is absent."""
        section = Config(self.get(key, dict[str, object]()) | overrides, self._file)
        section._prefix = f"{self._prefix}{key}."
        section._unimplemented = self._unimplemented
        return section

    def note_unimplemented(self, key: str, implemented: str) -> None:
        """Notes a setting that has an effect, and whose value is not among the `implemented`."""
        self._unimplemented.append(f"{self._setting(key)}, but fastppl implements only {implemented}")

    def refuse_unimplemented(self, advice: str = "") -> None:
        """Raises ModelError, which names every setting that has been noted, if there is any."""
        if self._unimplemented:
            settings = ". It sets ".join(dict.fromkeys(self._unimplemented))
            raise ModelError(f"{self._file} sets {settings}. {advice}".rstrip())

    def refusal(self, key: str, reason: str) -> ModelError:
        """Returns the error that names a setting, its value, and the `reason` why that is refused."""
        return ModelError(f"{self._file} sets {self._setting(key)}, but {reason}.")

    def _value(self, key: str, default: object) -> Any:
        return self._values.get(key, default)

    def _setting(self, key: str) -> str:
        return f"{self._prefix}{key} = {self._values.get(key)!r:.200}"


def common_size(values: Mapping[str, Any], size: str, default: int) -> int:
    """Returns one of the `_COMMON_KEYS` for a model of any architecture. BLOOM, for one, has no context."""
    found = map(values.get, _COMMON_KEYS[size].split())
    return next((value for value in found if type(value) is int and value > 0), default)
