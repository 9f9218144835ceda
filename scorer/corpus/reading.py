"""The options that decide what text and columns come out of the inputs."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UsageError, positive
from .contexts import fields_of


@dataclass(frozen=True)
class ReadingOptions:
    """Names may be given as a sequence, or in one string with commas."""

    text_column: str = "text"
    keep_columns: Sequence[str] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    quoting: str = "auto"
    column_names: Sequence[str] = ()
    split: str = "file"
    max_bytes: int | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        if self.split not in ("file", "line", "paragraph"):
            raise UsageError(f"--split is {self.split!r}; give file, line or paragraph.")
        if self.quoting not in ("auto", "csv", "none", "backslash", "r"):
            raise UsageError(f"--quoting is {self.quoting!r}; give auto, csv, none, backslash or r.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is not a known text encoding.") from None
        delimiter = "\t" if self.delimiter in ("\\t", "tab") else self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise UsageError(f"--delimiter is {delimiter!r}; give one character, or tab.")
        kept = {name.casefold(): name for name in _names(self.keep_columns)}
        settled = {
            "keep_columns": [name for key, name in kept.items() if key not in ("", "id")],
            "encoding": codecs.lookup(self.encoding).name,
            "delimiter": delimiter,
            "column_names": _names(self.column_names),
            "max_bytes": positive("--max-bytes", self.max_bytes),
        }
        for key, value in settled.items():
            object.__setattr__(self, key, value)
        fields_of(self.context or "")

    @property
    def context_columns(self) -> list[str]:
        return fields_of(self.context or "")

    @property
    def columns(self) -> list[str]:
        """Those that the options name, besides the text."""
        return [*self.keep_columns, *self.context_columns]

    @property
    def labels(self) -> list[str]:
        """The columns that travel with the text."""
        return ["id", *self.columns]


def _names(given: Sequence[str] | None) -> list[str]:
    if not given:
        return []
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given)]
