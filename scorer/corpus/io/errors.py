"""The errors of reading a file, and the checks for a file that only holds or stands for others."""

import re

from ...errors import InputError
from .text_stream import File, first_bytes

IS_TAR = "it is a tar archive. Unpack it with `tar -xf`, and score the folder"

_LFS_POINTER = re.compile(rb"version https://\S+/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]+\r?\nsize \d+\s*")
_TAR_MAGIC = re.compile(rb".{257}ustar( {2})?\0", re.DOTALL)
_HEAD_BYTES = 1024  # No Git LFS pointer is as long.


class UnreadableError(Exception):
    """The rest of a file cannot be read. Other files still can."""


class CorruptDataError(UnreadableError):
    """Compressed data is wrong. That shows late, so the records before it may be wrong too."""


class AmbiguousError(UnreadableError, InputError):
    """The file reads two ways. At its start, that stops the run before it begins. Later, it ends the file."""


def refuse_archive(file: File) -> None:
    """Raises UnreadableError if the file is a tar or zip archive, whatever its name says."""
    head = first_bytes(file, _HEAD_BYTES)
    if _TAR_MAGIC.match(head):
        raise UnreadableError(IS_TAR)
    if head.startswith(b"PK\3\4"):
        raise UnreadableError(
            "it is a zip archive, which is opened only as a file whose name ends in .zip, outside any other "
            "archive. If it is a spreadsheet, save it as CSV"
        )


def refuse_lfs_pointer(file: File) -> None:
    """Raises UnreadableError if the file is a Git LFS pointer."""
    if _LFS_POINTER.fullmatch(first_bytes(file, _HEAD_BYTES)):
        raise UnreadableError(
            "it is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`"
        )
