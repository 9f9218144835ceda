"""Files that come with a data set and are no part of it."""

import re
from pathlib import PurePosixPath

from ..io.suffixes import format_of, is_code
from .listing import Entry

_NOTES = ("readme", "license", "licence", "copying", "notice", "changelog", "citation")
_CHECKSUMS_NAME = re.compile(r"(^|[._-])(sha\d+|md5|checksum|hashe)(sum)?s?([._-]|$)", re.IGNORECASE)
# As sha256sum writes it; or a whole digest with a few words, such as a file's name and size.
_CHECKSUM_LINE = re.compile(rb"[0-9a-f]+ [ *]\S+|(\S+\s+){0,3}[0-9a-f]{32,}(\s+\S+){0,3}", re.IGNORECASE)
_HEAD = 4096


def is_note(entry: Entry) -> bool:
    return PurePosixPath(entry.path).stem.lower() in _NOTES and _may_be_plain_text(entry)


def is_side_file(entry: Entry, beside_records: bool) -> bool:
    """Among plain text files, code and notes are documents too, and a name alone proves nothing."""
    if is_code(entry.path) or is_note(entry):
        return beside_records
    if not _may_be_plain_text(entry):
        return False
    is_named_so = bool(_CHECKSUMS_NAME.search(PurePosixPath(entry.path).name))
    if is_named_so:
        return beside_records or _lists_checksums(entry)
    return beside_records and format_of(entry.path) == "text" and _lists_checksums(entry)


def _may_be_plain_text(entry: Entry) -> bool:
    return format_of(entry.path) in (None, "text")


def _lists_checksums(entry: Entry) -> bool:
    try:
        with entry.opener(False) as file:
            head = file.read(_HEAD)
    except Exception:  # The run reports a file that cannot be read.
        return False
    lines = head.strip().splitlines()
    if len(head) == _HEAD:
        lines = lines[:-1]  # The last one may be cut.
    return bool(lines) and all(_CHECKSUM_LINE.fullmatch(line.strip()) for line in lines)
