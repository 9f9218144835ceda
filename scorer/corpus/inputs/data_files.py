"""Tells a data set's files from those that only come with it: notes, code, checksums and leftovers."""

import json
import logging
import posixpath
import re
from pathlib import PurePosixPath

from ...errors import InputError
from ..formats import format_of, is_code
from .listing import Entry, Listing

_NOTES = ("readme", "license", "licence", "copying", "notice", "changelog", "citation")
_DATASETS_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_CHECKSUMS_NAME = re.compile(r"(^|[._-])(sha\d+|md5|checksum|hashe)(sum)?s?([._-]|$)", re.IGNORECASE)
# This is a line as sha256sum writes it, or a whole digest with a few words, such as a file's name and size.
_CHECKSUM_LINE = re.compile(rb"[0-9a-f]+ [ *]\S+|(\S+\s+){0,3}[0-9a-f]{32,}(\s+\S+){0,3}", re.IGNORECASE)
_ASKS_FOR_UNDERSCORES = re.compile(r"(^|/)_[^/]*[*?[]|[*?[].*/_")
_HEAD_BYTES = 4096

log = logging.getLogger("fastppl")


def choose_data_files(listing: Listing, format: str | None, pattern: str) -> list[Entry]:
    """Returns the files to score of those that `pattern` lists, and warns of the others."""
    chosen = _without_datasets_metadata(listing.named) if len(listing.named) > 1 else list(listing.named)
    for folder, files in listing.folders.items():
        files = _without_datasets_metadata(files)
        data = [file for file in files if (format or format_of(file.path)) and not _is_leftover(file, folder)]
        chosen += _without_side_files(data, files, format)
    if len(listing.named) + len(listing.folders) <= 1:
        return chosen
    # What a wildcard matches follows a folder's rules, except that a name of no known format is an error.
    takes_leftovers = _ASKS_FOR_UNDERSCORES.search(pattern)
    wanted = [file for file in chosen if takes_leftovers or not _is_leftover(file, listing.root)]
    return _without_side_files(wanted, chosen, format)


def files_of_unknown_format(listing: Listing) -> list[Entry]:
    """Returns the files in a listing's folders that may be data, but whose names tell no format."""
    return [
        file
        for folder, files in listing.folders.items()
        for file in files
        if not (format_of(file.path) or is_note(file) or _is_leftover(file, folder))
    ]


def is_note(file: Entry) -> bool:
    """Tells whether a file is a README, a licence or the like."""
    return PurePosixPath(file.path).stem.lower() in _NOTES and format_of(file.path) in (None, "text")


def _is_leftover(file: Entry, root: str) -> bool:
    """Tells whether Spark or Hadoop left a file behind, as _SUCCESS or an unfinished copy in _temporary."""
    *folders, name = PurePosixPath(file.path).relative_to(root).parts
    is_in_underscore_folder = any(folder[0] == "_" for folder in folders)
    return not is_code(name) and (is_in_underscore_folder or (name[0] == "_" and not format_of(name)))


def _without_side_files(files: list[Entry], listed: list[Entry], format: str | None) -> list[Entry]:
    """Returns those of `files` that are data, and warns of all others among `listed`."""
    has_records = any((format or format_of(file.path)) != "text" for file in files)
    data = [file for file in files if not _is_side_file(file, has_records)]
    others = {file.location for file in listed} - {file.location for file in data}
    if others and data:
        log.warning("Passing over %d other file(s), such as %s.", len(others), min(others))
    return data


def _is_side_file(file: Entry, is_beside_records: bool) -> bool:
    # Among plain text files, code and notes are documents too, and a name alone proves nothing.
    if is_code(file.path) or is_note(file):
        return is_beside_records
    format = format_of(file.path)
    if format in (None, "text") and _CHECKSUMS_NAME.search(PurePosixPath(file.path).name):
        return is_beside_records or _lists_checksums(file)
    return is_beside_records and format == "text" and _lists_checksums(file)


def _lists_checksums(file: Entry) -> bool:
    try:
        with file.opener(False) as opened:
            head = opened.read(_HEAD_BYTES)
    except Exception:  # The run reports a file that cannot be read.
        return False
    lines = head.strip().splitlines()
    if len(head) == _HEAD_BYTES:
        lines = lines[:-1]  # The last one may be cut.
    return bool(lines) and all(_CHECKSUM_LINE.fullmatch(line.strip()) for line in lines)


def _without_datasets_metadata(files: list[Entry]) -> list[Entry]:
    """Keeps of a `save_to_disk` folder only what its state.json lists. Other Arrow files there are caches."""
    paths = {file.path for file in files}
    listed: dict[str, set[str]] = {}
    for file in files:
        folder, name = posixpath.split(file.path)
        if name != "state.json" or f"{folder}/dataset_info.json" not in paths:
            continue
        try:
            with file.opener(False) as opened:
                listed[folder] = {f"{folder}/{data['filename']}" for data in json.load(opened)["_data_files"]}
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file.location} does not list the data set's files.") from None
        missing = listed[folder] - paths
        if missing:
            raise InputError(f"{file.location} lists {posixpath.basename(min(missing))}, which is missing.")
    data = (file for file in files if posixpath.basename(file.path) not in _DATASETS_METADATA)
    return [file for file in data if file.path in listed.get(posixpath.dirname(file.path), paths)]
