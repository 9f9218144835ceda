"""Expands files, folders, globs, URLs and pipes into a sorted list of inputs."""

import io
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from ...errors import InputError, UsageError
from ..formats import FORMATS, format_of, suffix_of
from ..io.errors import IS_TAR
from ..io.text_stream import File, escape_surrogates
from .archives import inside_archives, is_archive, with_archives_opened
from .data_files import choose_data_files, files_of_unknown_format, is_note
from .input import Input, Pipe
from .listing import Entry, IsOutput, Listing, list_local
from .urls import is_url, without_secrets

_ARCHIVE_THEN_MEMBER = re.compile(r"(.+?\.zip)/(.*)", re.IGNORECASE | re.DOTALL)
_HUB_NAME = re.compile(r"(?:datasets/)?(?P<name>\w[\w.-]*/\w[\w.-]*)")
_HUB_PAGE = re.compile(
    r"https://(?:huggingface|hf)\.co/datasets/(?P<name>[\w.-]+/[\w.-]+)(?:/?|/(?:tree|blob|viewer)\b.*)"
)
_HUB_ADVICE = " For a data set on the Hub, name hf://datasets/{}, or a folder, file or glob below that."
_TEXT_ADVICE = " To score a text itself, pass it to --text or to Scorer.score."
_LONGEST_NAME = 255  # No file system allows a longer one.


def find_inputs(
    patterns: Iterable[str | os.PathLike[str]], format: str | None, is_output: IsOutput
) -> list[Input]:
    """Returns the inputs that `patterns` name. Folders and globs pass over paths that `is_output` picks."""
    if format is not None and format not in FORMATS:
        raise UsageError(f"--format is {format!r}; give one of {', '.join(FORMATS)}.")
    roots: list[str] = []
    entries: list[Entry] = []
    inputs = []
    for pattern in as_patterns(patterns):
        if pattern == "-" or (not is_url(pattern) and Path(pattern).is_fifo()):
            inputs.append(_pipe_input(pattern, format))
            continue
        pattern = pattern.removeprefix("file://")
        listing = _list_with_archives(pattern, is_output)
        chosen = choose_data_files(listing, format, pattern)
        _require_data(chosen, listing, format, pattern)
        roots.append(listing.root)
        entries += chosen
    if not entries and not inputs:
        raise UsageError("Name at least one input.")
    root = posixpath.commonpath(roots or ["/"])
    # A link to a folder, such as `latest`, would give its files a second time.
    unique = {entry.identity: entry for entry in sorted(entries, key=lambda entry: entry.path, reverse=True)}
    inputs += [_file_input(entry, root, format) for entry in unique.values()]
    if len({source.name for source in inputs}) < len(inputs):
        raise UsageError(
            "Two inputs have one name. Rename the pipe, or download the URLs that differ only in a query."
        )
    return sorted(inputs, key=lambda source: source.name)


def as_patterns(inputs: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Returns each distinct input as a string. Refuses what cannot name a file, such as a table or a text."""
    # To iterate over a table gives the names of its columns, and over an open file its lines.
    is_table = hasattr(inputs, "columns") or hasattr(inputs, "column_names")
    if is_table or isinstance(inputs, Mapping | io.IOBase | bytes) or not isinstance(inputs, Iterable):
        raise _not_a_path_error(inputs)
    return list(dict.fromkeys(map(_as_pattern, inputs)))


def _as_pattern(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise _not_a_path_error(given)
    pattern: str = os.fspath(given)
    if not pattern:
        raise UsageError("An input's name is empty.")
    page = _HUB_PAGE.fullmatch(pattern)
    if page:
        raise InputError(f"{pattern.partition('?')[0]} is a web page.{_HUB_ADVICE.format(page['name'])}")
    if not is_url(pattern) and any(len(os.fsencode(name)) > _LONGEST_NAME for name in Path(pattern).parts):
        raise InputError(f"No file matches {without_secrets(pattern)[:60]}....{_TEXT_ADVICE}")
    return pattern


def _list_with_archives(pattern: str, is_output: IsOutput) -> Listing:
    """Lists what a pattern names, with each zip archive taken for a folder."""
    split = _ARCHIVE_THEN_MEMBER.fullmatch(pattern)
    if split and (is_url(pattern) or not Path(pattern).exists()):
        archives = Listing("/", [], {})
        with suppress(InputError):  # A server need not list a folder that has an archive's name.
            archives = _list(split[1], is_output)
        if any(map(is_archive, archives.named)):
            return inside_archives(archives, split[2])
    return with_archives_opened(_list(pattern, is_output))


def _list(pattern: str, is_output: IsOutput) -> Listing:
    if not is_url(pattern):
        return list_local(pattern, is_output)
    from .remote.listing import list_url  # A run over local files does not wait for these imports.

    return list_url(pattern)


def _require_data(chosen: list[Entry], listing: Listing, format: str | None, pattern: str) -> None:
    """Raises InputError if nothing was chosen, or only a README beside files whose names tell no format."""
    if not all(map(is_note, chosen)):
        return
    shown = without_secrets(pattern) if "://" in pattern else pattern
    unknown = [] if format else files_of_unknown_format(listing)
    if unknown:
        raise InputError(f"{shown} holds no file to score. {_no_format_message(unknown[0])}")
    if not listing.folders and not listing.named:
        raise InputError(f"No file matches {shown}.{_no_match_advice(shown)}")
    if not chosen:
        raise InputError(f"{shown} holds no file to score.")


def _pipe_input(pattern: str, format: str | None) -> Input:
    is_stdin = pattern == "-"
    pipe = Pipe(lambda: cast(File, sys.stdin.buffer) if is_stdin else Path(pattern).open("rb"))  # noqa: SIM115
    name = escape_surrogates(Path(pattern).name)
    format = format or format_of(pattern) or "json"
    return Input(name, "stdin" if is_stdin else pattern, format, size=0, opener=pipe.open, pipe=pipe)


def _file_input(entry: Entry, root: str, format: str | None) -> Input:
    if entry.size is None:
        raise InputError(f"{entry.location} is a broken link, or not a regular file.")
    format = format or format_of(entry.path)
    if format is None:
        raise InputError(_no_format_message(entry))
    name = escape_surrogates(entry.path.removeprefix(root).lstrip("/"))
    return Input(
        name, entry.location, format, entry.size, entry.opener, stamp=entry.stamp, archive=entry.archive
    )


def _no_format_message(entry: Entry) -> str:
    if suffix_of(entry.path) in (".tar", ".tgz", ".tbz2", ".txz", ".tzst"):
        return f"{entry.location} cannot be read: {IS_TAR}."
    return f"The name of {entry.location} does not tell its format. Pass --format {'|'.join(FORMATS)}."


def _no_match_advice(pattern: str) -> str:
    """Returns advice for a pattern that looks like a text, or like the name of a data set on the Hub."""
    if format_of(pattern):
        return ""
    if len(pattern.split()) > 2:
        return _TEXT_ADVICE
    hub = _HUB_NAME.fullmatch(pattern)
    if hub:
        return _HUB_ADVICE.format(hub["name"])
    return _HUB_ADVICE.format(f"OWNER/{pattern}") if re.fullmatch(r"\w[\w-]*", pattern) else ""


def _not_a_path_error(value: object) -> UsageError:
    return UsageError(
        f"The inputs must be paths, globs or URLs, and not of the type {type(value).__name__}. For texts in "
        'memory, call Scorer(model).score(texts), as in .score(frame["text"]), or save them as Parquet.'
    )
