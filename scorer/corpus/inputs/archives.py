"""Opens a zip archive as a folder: the file `b.csv` in `a.zip` has the path `a.zip/b.csv`."""

import copy
import io
import os
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple, cast

from ...errors import InputError, cause_of, escape_controls
from ..formats import FORMATS, format_of
from ..io.errors import CorruptDataError, UnreadableError, refuse_lfs_pointer
from ..io.text_stream import File, LazySeekFile
from .listing import Entry, Listing

_SMALL_MEMBER_BYTES = 1 << 20  # A remote archive is not read far ahead for a member below this size.


class _Directory(NamedTuple):
    zip_file: zipfile.ZipFile  # Its file is closed, and each reader of a member opens its own.
    members: dict[str, zipfile.ZipInfo]  # The keys are their paths, with forward slashes.


def is_archive(entry: Entry) -> bool:
    """Tells whether a listed file is to be opened as a zip archive."""
    return entry.path.lower().endswith(".zip") and entry.size is not None


def with_archives_opened(listing: Listing) -> Listing:
    """Returns the same listing, with each archive as a folder."""
    folders = {
        folder: [file for entry in entries for file in (_files(entry) if is_archive(entry) else [entry])]
        for folder, entries in listing.folders.items()
    }
    folders |= {entry.path: _files(entry) for entry in listing.named if is_archive(entry)}
    return Listing(listing.root, [entry for entry in listing.named if not is_archive(entry)], folders)


def inside_archives(listing: Listing, pattern: str) -> Listing:
    """Lists what `pattern`, which is a member, a folder or a glob, names in each of a listing's archives."""
    pattern = pattern.strip("/")
    named: list[Entry] = []
    folders: dict[str, list[Entry]] = {}
    for archive in filter(is_archive, listing.named):
        directory = _read_directory(archive)
        if pattern in directory.members:
            named.append(_member_entry(archive, directory, pattern))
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


def _files(archive: Entry) -> list[Entry]:
    """Returns the members that are not hidden."""
    directory = _read_directory(archive)
    return [_member_entry(archive, directory, name) for name in directory.members if "/." not in f"/{name}"]


def _member_entry(archive: Entry, directory: _Directory, name: str) -> Entry:
    info = directory.members[name]
    return Entry(
        path=f"{archive.path}/{name}",
        location=f"{archive.location}/{name}",
        size=info.file_size,
        opener=partial(_open_member, archive, directory.zip_file, info),
        identity=f"{archive.identity}/{name}",
        # Damage to the archive, and its repair, leave the member's CRC as it is.
        stamp=f"{info.CRC:08x} {archive.stamp or os.urandom(8).hex()}",
        archive=archive.location,
    )


@lru_cache(4)  # `select` and `report` look for each member in turn.
def _read_directory(archive: Entry) -> _Directory:
    try:
        with archive.opener(False) as file:
            refuse_lfs_pointer(file)
            zip_file = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise InputError(
            f"{archive.location} is cut short, damaged, or not a zip archive. Replace it, or move it away."
        ) from None
    except Exception as error:  # Each file system has error classes of its own.
        raise InputError(f"{archive.location} could not be read: {cause_of(error)}.") from None
    members = {}
    for info in zip_file.infolist():
        stored_name = info.filename.replace("\\", "/")  # Some Windows programs write backslashes.
        if stored_name.endswith("/"):
            continue
        name = posixpath.normpath(stored_name.lstrip("/"))
        if name in members or name.startswith("../"):
            fault = "twice" if name in members else "outside its own folder"
            raise InputError(
                f"{archive.location} holds {escape_controls(name)} {fault}. Unpack the files to score."
            )
        members[name] = info
    return _Directory(zip_file, members)


def _open_member(archive: Entry, listed: zipfile.ZipFile, info: zipfile.ZipInfo, whole: bool) -> File:
    if info.flag_bits & 1:
        raise UnreadableError("it is encrypted. Unpack the archive with its password")
    file = archive.opener(whole and info.compress_size > _SMALL_MEMBER_BYTES)
    try:
        zip_file = copy.copy(listed)  # A new ZipFile would read the whole directory again, for every member.
        zip_file.fp = cast(IO[bytes], file)
        member = zip_file.open(info)
    except BaseException:
        file.close()
        raise
    return io.BufferedReader(_Member(member, info, file))


class _Member(LazySeekFile):
    """A member's bytes. To seek in them means to decompress them, so that waits until they are read."""

    def __init__(self, member: IO[bytes], info: zipfile.ZipInfo, archive: File) -> None:
        self.size = info.file_size
        self._member = member
        self._archive = archive
        # To seek backward means to begin again, so a reader that jumps about gets a temporary file.
        format = format_of(info.filename)
        is_random_access = format is not None and FORMATS[format].is_random_access
        self._must_unpack = is_random_access and info.compress_type != zipfile.ZIP_STORED

    def readinto(self, buffer: Any) -> int:
        try:
            if self._must_unpack:
                unpacked = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it.)
                shutil.copyfileobj(self._member, unpacked)
                self._member = unpacked
                self._must_unpack = False
            if self._member.tell() != self.position:
                self._member.seek(self.position)
            data = self._member.read(len(buffer))
        except (zipfile.BadZipFile, zlib.error) as error:
            raise CorruptDataError(str(error)) from None
        except EOFError:
            raise UnreadableError("its archive is cut short") from None
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def close(self) -> None:
        self._member.close()
        self._archive.close()
        super().close()
