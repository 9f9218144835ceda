"""Files that their first bytes show to hold no records, whatever their names say."""

import re

from ..records import UnreadableError
from .text_stream import File, first_bytes

IS_TAR = "it is a tar archive. Unpack it with `tar -xf`, and score the folder"

_LFS_POINTER = re.compile(rb"version https://\S+/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]+\r?\nsize \d+\s*")
_TAR_MAGIC = re.compile(rb".{257}ustar( {2})?\0", re.DOTALL)
_HEAD = 1024  # No Git LFS pointer is as long.


def refuse_wrappers(file: File) -> None:
    """Raises Unreadable for a file that only holds, or stands for, the files to score."""
    refuse_lfs_pointer(file)
    head = first_bytes(file, _HEAD)
    if _TAR_MAGIC.match(head):
        raise UnreadableError(IS_TAR)
    if head.startswith(b"PK\3\4"):
        raise UnreadableError(
            "it is a zip archive, which is opened only as a file whose name ends in .zip, outside any other "
            "archive. If it is a spreadsheet, save it as CSV"
        )


def refuse_lfs_pointer(file: File) -> None:
    if _LFS_POINTER.fullmatch(first_bytes(file, _HEAD)):
        raise UnreadableError(
            "it is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`"
        )
