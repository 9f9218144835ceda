"""Finds a job's inputs, and refuses a set of them that would give a misleading score."""

import logging
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ..conversations import Conversation
from ..corpus.formats import FORMATS
from ..corpus.inputs.discovery import as_patterns, find_inputs
from ..corpus.inputs.duplicates import refuse_duplicate_files
from ..corpus.inputs.input import Input
from ..corpus.inputs.urls import is_url
from ..corpus.text_sample import sample_corpus
from ..errors import InputError, UsageError, escape_controls
from ..options import ALL_OPTIONS, FORMAT_NAMES, ReadingOptions, flag_name
from ..store.folder import is_run_folder, is_selection
from ..store.manifest import RunManifest

Location = str | os.PathLike[str]

_FIRST_RECORDS = 100  # These tell whether the inputs hold conversations.

log = logging.getLogger("fastppl")


def find_corpus(
    inputs: Location | Iterable[Location],
    keywords: Mapping[str, Any],
    output: Path | None = None,
    begun: RunManifest | None = None,
) -> list[Input]:
    """Returns the files that `inputs` name. `keywords` are the options that the user has set.

    The run that is `begun` in `output` is not checked again, unless it takes in other files.
    """
    patterns = as_patterns([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    files = find_inputs(patterns, keywords.get("format"), _own_output_test(output, patterns))
    # A resume may name the same files from another root, so only their base names are compared.
    known_names = Counter(map(posixpath.basename, begun.inputs if begun else ()))
    if Counter(posixpath.basename(source.name) for source in files) - known_names:
        _refuse_ignored_options(files, keywords)
        refuse_duplicate_files(files)
        _refuse_selection_beside_source(patterns, files)
    return files


def first_conversations(
    inputs: Sequence[Input], reading: ReadingOptions, keywords: Mapping[str, Any]
) -> list[Conversation]:
    """Returns the conversations among the first records. Raises UsageError if the options do not fit those.

    `keywords` are the options that the user has set.
    """
    with_columns = [source for source in inputs if not FORMATS[source.format].is_plain_text]
    texts = sample_corpus(with_columns, replace(reading, max_bytes=None), _FIRST_RECORDS).texts
    conversations = [text for text in texts if isinstance(text, Conversation)]
    column = escape_controls(reading.text_column)
    if conversations:
        for name in filter(keywords.get, ("context", "max_bytes")):
            raise UsageError(
                f"{flag_name(name)} is for plain text, and {column} holds conversations. Leave it out."
            )
    elif texts or not with_columns:
        advice = "Pass --text-column with a column of them, such as messages."
        for name in "turns", "chat_template":
            if keywords.get(name) not in (None, ALL_OPTIONS[name].default):
                raise UsageError(
                    f"{flag_name(name)} is for conversations, and the inputs hold plain text. {advice}"
                )
        if keywords.get("ifd") and not reading.context:
            raise UsageError(
                "--ifd sets a response against its prompt. Pass --context, or --text-column with a column of "
                "conversations."
            )
    return conversations


def _refuse_ignored_options(inputs: Sequence[Input], keywords: Mapping[str, Any]) -> None:
    """Raises UsageError for an option that does not apply to the formats of these inputs."""
    for name, option in ALL_OPTIONS.items():
        value = keywords.get(name)
        if value is None or not option.formats or option.fits_any_format(value):
            continue
        others = [source for source in inputs if source.format not in option.formats]
        is_mixed = len(others) < len(inputs)
        if not others or (is_mixed and not option.every_input):
            continue
        needs_columns = set(FORMAT_NAMES).difference(option.formats) == {"text"}
        reason = " and has no columns" if needs_columns else ""
        advice = "name the other files with a glob" if is_mixed else f"leave {flag_name(name)} out"
        raise UsageError(
            f"{flag_name(name)} does not apply to {escape_controls(others[0].location)}, which is read as "
            f"{others[0].format}{reason}. If the file is in another format, pass --format "
            f"{'|'.join(option.formats)}. Otherwise {advice}."
        )


def _own_output_test(output: Path | None, patterns: Sequence[str]) -> Callable[[Path], bool]:
    """Returns a test for what a folder or a glob passes over: `output`, run folders, and selections.

    A selection is not passed over if one of `patterns` leads into it.
    """
    own = output and output.resolve()

    @cache
    def is_entered(selection: Path) -> bool:
        inside = selection.resolve()
        paths = (Path(pattern.removeprefix("file://")).expanduser() for pattern in patterns)
        return any(path.resolve().is_relative_to(inside) for path in paths)

    @cache
    def is_in_selection(folder: Path) -> bool:
        if not is_selection(folder):
            return folder.parent != folder and is_in_selection(folder.parent)
        if is_entered(folder):
            return False
        log.info("Passing over %s, which holds copies made by `fastppl select`.", folder)
        return True

    def is_output(path: Path) -> bool:
        # Another shard may be making this run's folder just now, before it has a manifest.
        is_own = own is not None and path.name == own.name and path.resolve() == own
        with suppress(PermissionError):  # The listing then names the folder that may not be read.
            return is_own or is_run_folder(path) or (path.is_dir() and is_in_selection(path))
        return False

    return is_output


def _refuse_selection_beside_source(patterns: Sequence[str], inputs: Sequence[Input]) -> None:
    """Raises InputError for a selection that is named beside its own source, as the shell's `dump/*` does."""
    locations = {source.location for source in inputs}
    named = (Path(pattern).absolute() for pattern in patterns if not is_url(pattern))
    for selection in filter(is_selection, named):
        for location in locations:
            if Path(location).is_relative_to(selection):
                original = selection.parent / Path(location).relative_to(selection)
                if str(original) in locations:
                    raise InputError(
                        f"{location} holds records that were selected from {original}, so they would be "
                        f"scored twice. Leave {selection.name} out, or name the folder {selection.parent}."
                    )
