"""Which formats each reading option applies to. An option that would be ignored is an error."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import UsageError, escape_controls
from .contexts import fields_of
from .formats import FORMATS
from .inputs.input import Input
from .reading import ReadingOptions


class Scope(NamedTuple):
    formats: tuple[str, ...]
    # An option that says where the text lies must fit every input, or something else would be scored.
    # Any other must fit at least one, so that a folder may mix formats.
    every_input: bool = False


_DELIMITED = ("csv", "tsv")
_WITH_COLUMNS = tuple(name for name in FORMATS if name != "text")

# Each field of `ReadingOptions` has a scope.
SCOPES = {
    "text_column": Scope(_WITH_COLUMNS, every_input=True),
    "context": Scope(_WITH_COLUMNS, every_input=True),
    "keep_columns": Scope(_WITH_COLUMNS),
    "encoding": Scope(("jsonl", "json", *_DELIMITED, "text")),
    "delimiter": Scope(_DELIMITED),
    "quoting": Scope(_DELIMITED),
    "column_names": Scope(_DELIMITED),
    "split": Scope(("text",)),
    "max_bytes": Scope(tuple(FORMATS)),
}


def refuse_inapplicable_options(inputs: Sequence[Input], given: Mapping[str, Any]) -> None:
    """Raises UsageError for an option that does not apply. `given` has the fields that the user has set."""
    for field, value in given.items():
        scope = SCOPES[field]
        misfits = [source for source in inputs if source.format not in scope.formats]
        if not misfits or _holds_for_any_input(field, value):
            continue
        is_mixed = len(misfits) < len(inputs)
        if is_mixed and not scope.every_input:
            continue
        option = "--" + field.replace("_", "-")
        otherwise = "name the other files with a glob" if is_mixed else f"leave {option} out"
        raise UsageError(
            f"{option} does not apply to {escape_controls(misfits[0].location)}, which is read as "
            f"{misfits[0].format}{' and has no columns' if scope.formats == _WITH_COLUMNS else ''}. "
            f"If the file is in another format, pass --format {'|'.join(scope.formats)}. "
            f"Otherwise {otherwise}."
        )


def _holds_for_any_input(field: str, value: Any) -> bool:
    """Whether this value asks for nothing that a format could lack."""
    if field == "context":
        return not fields_of(value)
    if field == "encoding":
        return ReadingOptions(encoding=value).encoding == "utf-8"
    if field == "quoting":
        return bool(value == "auto")
    return not value and field != "text_column"
