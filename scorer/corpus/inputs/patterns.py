"""What to tell a user whose input names no files: it may be a table, a text, or a data set on the Hub."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...errors import InputError, UsageError
from ..io.suffixes import format_of
from .listing import is_url
from .remote import without_secrets

_HUB_NAME = re.compile(r"(?:datasets/)?(?P<name>\w[\w.-]*/\w[\w.-]*)")
_HUB_PAGE = re.compile(
    r"https://(?:huggingface|hf)\.co/datasets/(?P<name>[\w.-]+/[\w.-]+)(?:/?|/(?:tree|blob|viewer)\b.*)"
)
_LONGEST_NAME = 255  # No file system allows a longer one.


def as_patterns(inputs: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Each distinct input as a string. Refuses what cannot name a file."""
    # To iterate over a table gives the names of its columns, and over an open file its lines.
    is_table = hasattr(inputs, "columns") or hasattr(inputs, "column_names")
    if is_table or isinstance(inputs, Mapping | io.IOBase | bytes) or not isinstance(inputs, Iterable):
        raise _not_a_path(inputs)
    patterns = []
    for given in inputs:
        if not isinstance(given, str | os.PathLike):
            raise _not_a_path(given)
        pattern = os.fspath(given)
        if not pattern:
            raise UsageError("An input's name is empty.")
        page = _HUB_PAGE.fullmatch(pattern)
        if page:
            raise InputError(f"{pattern.partition('?')[0]} is a web page.{_hub_advice(page['name'])}")
        if not is_url(pattern) and any(
            len(os.fsencode(name)) > _LONGEST_NAME for name in Path(pattern).parts
        ):
            raise no_match(without_secrets(pattern)[:60] + "...", is_text=True)
        patterns.append(pattern)
    return list(dict.fromkeys(patterns))


def no_match(pattern: str, is_text: bool = False) -> InputError:
    advice = ""
    hub = _HUB_NAME.fullmatch(pattern)
    if is_text or (len(pattern.split()) > 2 and not format_of(pattern)):
        advice = " To score a text itself, pass it to --text or to Scorer.score."
    elif hub and not format_of(pattern):
        advice = _hub_advice(hub["name"])
    elif re.fullmatch(r"\w[\w-]*", pattern):
        advice = _hub_advice(f"OWNER/{pattern}")
    return InputError(f"No file matches {pattern}.{advice}")


def _hub_advice(name: str) -> str:
    return f" For a data set on the Hub, name hf://datasets/{name}, or a folder, file or glob below that."


def _not_a_path(value: object) -> UsageError:
    return UsageError(
        f"The inputs must be paths, globs or URLs, and not of the type {type(value).__name__}. For texts in "
        'memory, call Scorer(model).score(texts), as in .score(frame["text"]), or save them as Parquet.'
    )
