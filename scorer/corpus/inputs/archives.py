"""A zip archive as a folder: the file `b.csv` in `a.zip` has the path `a.zip/b.csv`."""

import copy
import io
import os
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple, cast

from ...errors import InputError, cause_of, escape_controls
from ..io.signatures import refuse_lfs_pointer
from ..io.suffixes import format_of
from ..io.text_stream import File
from ..records import CorruptDataError, UnreadableError
from .listing import Entry, Listing

_ARCHIVE_THEN_MEMBER = re.compile(r"(.+?\.zip)/(.*)", re.IGNORECASE | re.DOTALL)
_SMALL_MEMBER = 1 << 20  # A remote archive is not read far ahead for a member below this size.


class _Directory(NamedTuple):
    archive: zipfile.ZipFile  # Its file is closed: each reader of a member opens its own.
    members: dict[str, zipfile.ZipInfo]  # by their paths, with forward slashes


def split_at_archive(pattern: str) -> tuple[str, str] | None:
    """The archive that a pattern may lead into, and the rest of the pattern."""
    match = _ARCHIVE_THEN_MEMBER.fullmatch(pattern)
    return (match[1], match[2]) if match else None


def with_archives_opened(listing: Listing) -> Listing:
    """The same listing, in which each archive is a folder."""
    folders = {
        folder: [file for entry in entries for file in (_files(entry) if is_archive(entry) else [entry])]
        for folder, entries in listing.folders.items()
    }
    folders |= {entry.path: _files(entry) for entry in listing.named if is_archive(entry)}
    return Listing(listing.root, [entry for entry in listing.named if not is_archive(entry)], folders)


def inside_archives(listing: Listing, pattern: str) -> Listing:
    """What `pattern`, which is a member, a folder or a glob, names in each of the listing's archives."""
    pattern = pattern.strip("/")
    named: list[Entry] = []
    folders: dict[str, list[Entry]] = {}
    for archive in filter(is_archive, listing.named):
        directory = _directory(archive)
        if pattern in directory.members:
            named.append(_member(archive, directory, pattern))
            continue
        from fsspec.utils import glob_translate

        folder = posixpath.join(archive.path, pattern).rstrip("/")
        matches = re.compile(glob_translate(pattern)).match
        for file in _files(archive):
            if file.path.startswith(folder + "/"):
                folders.setdefault(folder, []).append(file)
            elif matches(file.path.removeprefix(archive.path + "/")):
                named.append(file)
    return Listing(listing.root, named, folders)


def is_archive(entry: Entry) -> bool:
    return entry.path.lower().endswith(".zip") and entry.size is not None


def _files(archive: Entry) -> list[Entry]:
    """The members that are not hidden."""
    directory = _directory(archive)
    return [_member(archive, directory, name) for name in directory.members if "/." not in f"/{name}"]


def _member(archive: Entry, directory: _Directory, name: str) -> Entry:
    info = directory.members[name]
    return Entry(
        path=f"{archive.path}/{name}",
        location=f"{archive.location}/{name}",
        size=info.file_size,
        opener=partial(_open_member, archive, directory.archive, info),
        same_as=f"{archive.same_as}/{name}",
        # Damage to the archive, and its repair, leave the member's CRC as it is.
        stamp=f"{info.CRC:08x} {archive.stamp or os.urandom(8).hex()}",
        archive=archive.location,
    )


@lru_cache(4)  # `select` and `report` look for each member in turn.
def _directory(entry: Entry) -> _Directory:
    try:
        with entry.opener(False) as file:
            refuse_lfs_pointer(file)
            archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise InputError(
            f"{entry.location} is cut short, damaged, or not a zip archive. Replace it, or move it away."
        ) from None
    except Exception as error:  # Each file system has error classes of its own.
        raise InputError(f"{entry.location} could not be read: {cause_of(error)}.") from None
    members = {}
    for info in archive.infolist():
        stored_name = info.filename.replace("\\", "/")  # Some Windows programs write backslashes.
        if stored_name.endswith("/"):
            continue
        name = posixpath.normpath(stored_name.lstrip("/"))
        if name in members or name.startswith("../"):
            fault = "twice" if name in members else "outside its own folder"
            raise InputError(
                f"{entry.location} holds {escape_controls(name)} {fault}. Unpack the files to score."
            )
        members[name] = info
    return _Directory(archive, members)


def _open_member(entry: Entry, listed: zipfile.ZipFile, info: zipfile.ZipInfo, whole: bool) -> File:
    if info.flag_bits & 1:
        raise UnreadableError("it is encrypted. Unpack the archive with its password")
    file = entry.opener(whole and info.compress_size > _SMALL_MEMBER)
    try:
        # A new ZipFile would read the whole directory again, for every member.
        archive = copy.copy(listed)
        archive.fp = cast(IO[bytes], file)
        member = archive.open(info)
    except BaseException:
        file.close()
        raise
    jumps_back = info.compress_type != zipfile.ZIP_STORED and format_of(info.filename) == "parquet"
    return io.BufferedReader(_Member(member, info.file_size, file, jumps_back))


class _Member(io.RawIOBase):
    """A member's bytes. To seek in them means to decompress them, so that waits until they are read.

    To seek backward means to begin again, so a member whose reader `jumps_back` goes to a temporary file.
    """

    def __init__(self, member: IO[bytes], size: int, archive: File, jumps_back: bool) -> None:
        self._member = member
        self._size = size
        self._archive = archive
        self._is_to_unpack = jumps_back
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (
            offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        )
        return self._position

    def readinto(self, buffer: Any) -> int:
        with _as_garbled():
            if self._is_to_unpack:
                unpacked = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
                shutil.copyfileobj(self._member, unpacked)
                self._member = unpacked
                self._is_to_unpack = False
            if self._member.tell() != self._position:
                self._member.seek(self._position)
            data = self._member.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._member.close()
        self._archive.close()
        super().close()


@contextmanager
def _as_garbled() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error) as error:
        raise CorruptDataError(str(error)) from None
    except EOFError:
        raise UnreadableError("its archive is cut short") from None
