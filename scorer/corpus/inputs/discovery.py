"""Expands files, folders, globs, URLs and pipes into a sorted list of inputs."""

import json
import logging
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import cast

from ...errors import InputError, UsageError
from ..formats import FORMATS
from ..io.signatures import IS_TAR
from ..io.suffixes import format_of, is_code, is_tar
from ..io.text_stream import File, escaped
from .archives import inside_archives, is_archive, split_at_archive, with_archives_opened
from .input import Input, Pipe
from .listing import Entry, Listing, is_url, local
from .patterns import as_patterns, no_match
from .remote import remote, without_secrets
from .side_files import is_note, is_side_file

_DATASETS_NOTES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")

log = logging.getLogger("fastppl")


def find_inputs(
    patterns: Iterable[str | os.PathLike[str]], format: str | None, is_output: Callable[[Path], bool]
) -> list[Input]:
    """`is_output` tells the files and folders of scores, which a folder or glob passes over."""
    if format is not None and format not in FORMATS:
        raise UsageError(f"--format is {format!r}; give one of {', '.join(FORMATS)}.")
    roots: list[str] = []
    entries: list[Entry] = []
    pipes = []
    for pattern in as_patterns(patterns):
        if pattern == "-" or (not is_url(pattern) and Path(pattern).is_fifo()):
            pipes.append(_pipe(pattern, format))
            continue
        pattern = pattern.removeprefix("file://")
        listing = _listing(pattern, is_output)
        found = _chosen(listing, format, pattern)
        _require_data(found, listing, format, pattern)
        roots.append(listing.root)
        entries += found
    if not entries and not pipes:
        raise UsageError("Name at least one input.")
    base = posixpath.commonpath(roots or ["/"])
    # A link to a folder, such as `latest`, would give its files a second time.
    unique = {each.same_as: each for each in sorted(entries, key=lambda each: each.path, reverse=True)}
    inputs = sorted([*pipes, *(_input(each, base, format) for each in unique.values())], key=lambda i: i.name)
    if len({each.name for each in inputs}) < len(inputs):
        raise UsageError(
            "Two inputs have one name. Rename the pipe, or download the URLs that differ only in a query."
        )
    return inputs


def _listing(pattern: str, is_output: Callable[[Path], bool]) -> Listing:
    def list_names(pattern: str) -> Listing:
        return remote(pattern) if is_url(pattern) else local(pattern, is_output)

    split = split_at_archive(pattern)
    if split and (is_url(pattern) or not Path(pattern).exists()):
        archives_pattern, members_pattern = split
        archives = Listing("/", [], {})
        with suppress(InputError):  # A server need not list a folder that has an archive's name.
            archives = list_names(archives_pattern)
        if any(map(is_archive, archives.named)):
            return inside_archives(archives, members_pattern)
    return with_archives_opened(list_names(pattern))


def _require_data(found: list[Entry], listing: Listing, format: str | None, pattern: str) -> None:
    """A README must not stand in for the files beside it whose names tell no format."""
    if not all(map(is_note, found)):
        return
    unknown = [
        entry
        for folder, files in listing.folders.items()
        for entry in files
        if not (format or format_of(entry.path) or is_note(entry) or _is_leftover(entry, folder))
    ]
    if unknown:
        raise InputError(f"{_shown(pattern)} holds no file to score. {_no_format(unknown[0])}")
    if found:
        return
    if listing.folders or listing.named:
        raise InputError(f"{_shown(pattern)} holds no file to score.")
    raise no_match(_shown(pattern))


def _shown(pattern: str) -> str:
    return without_secrets(pattern) if "://" in pattern else pattern


def _no_format(entry: Entry) -> str:
    if is_tar(entry.path):
        return f"{entry.location} cannot be read: {IS_TAR}."
    return f"The name of {entry.location} does not tell its format. Pass --format {'|'.join(FORMATS)}."


def _pipe(pattern: str, format: str | None) -> Input:
    if pattern == "-":
        pipe, location = Pipe(lambda: cast(File, sys.stdin.buffer)), "stdin"
    else:
        pipe, location = Pipe(lambda: Path(pattern).open("rb")), pattern  # noqa: SIM115
    format = format or format_of(pattern) or "json"
    return Input(escaped(Path(pattern).name), location, format, 0, pipe.open, pipe)


def _input(entry: Entry, root: str, format: str | None) -> Input:
    if entry.size is None:
        raise InputError(f"{entry.location} is a broken link, or not a regular file.")
    if (format := format or format_of(entry.path)) is None:
        raise InputError(_no_format(entry))
    name = escaped(entry.path.removeprefix(root).lstrip("/"))
    return Input(
        name, entry.location, format, entry.size, entry.opener, stamp=entry.stamp, archive=entry.archive
    )


def _chosen(listing: Listing, format: str | None, pattern: str) -> list[Entry]:
    found = list(listing.named)
    if len(found) > 1:
        found = _without_datasets_notes(found)
    for folder, files in listing.folders.items():
        files = _without_datasets_notes(files)
        found += _passing_over(files, [each for each in files if _is_data(each, folder, format)], format)
    if len(listing.named) + len(listing.folders) <= 1:
        return found
    # What a wildcard matches follows a folder's rules, except that a name of no known format is an error.
    spelled = re.search(r"(^|/)_[^/]*[*?[]|[*?[].*/_", pattern)
    return _passing_over(
        found, [each for each in found if spelled or not _is_leftover(each, listing.root)], format
    )


def _is_leftover(entry: Entry, root: str) -> bool:
    """Spark and Hadoop keep marks and unfinished copies under names such as _SUCCESS and _temporary."""
    *folders, name = PurePosixPath(entry.path).relative_to(root).parts
    return not is_code(name) and (
        any(part[0] == "_" for part in folders) or (name[0] == "_" and not format_of(name))
    )


def _is_data(entry: Entry, folder: str, format: str | None) -> bool:
    return bool(format or format_of(entry.path)) and not _is_leftover(entry, folder)


def _passing_over(files: list[Entry], taken: list[Entry], format: str | None) -> list[Entry]:
    has_records = any((format or format_of(entry.path)) != "text" for entry in taken)
    taken = [entry for entry in taken if not is_side_file(entry, has_records)]
    others = {entry.location for entry in files} - {entry.location for entry in taken}
    if others and taken:
        log.warning("Passing over %d other file(s), such as %s.", len(others), min(others))
    return taken


def _without_datasets_notes(files: list[Entry]) -> list[Entry]:
    """A `save_to_disk` folder lists its data in state.json. Its other Arrow files are caches of those."""
    paths = {each.path for each in files}
    listed: dict[str, set[str]] = {}
    for each in files:
        folder, name = posixpath.split(each.path)
        if name == "state.json" and f"{folder}/dataset_info.json" in paths:
            try:
                with each.opener(False) as file:
                    listed[folder] = {
                        f"{folder}/{data['filename']}" for data in json.load(file)["_data_files"]
                    }
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{each.location} does not list the data set's files.") from None
            if missing := listed[folder] - paths:
                raise InputError(
                    f"{each.location} lists {posixpath.basename(min(missing))}, which is missing."
                )
    return [
        each
        for each in files
        if posixpath.basename(each.path) not in _DATASETS_NOTES
        and each.path in listed.get(posixpath.dirname(each.path), [each.path])
    ]
