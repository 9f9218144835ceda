"""Lists what a URL names, before any choice is made among the files."""

import posixpath
import zlib
from functools import partial
from typing import Any

import fsspec

from ....errors import InputError
from ..listing import Entry, Listing
from ..urls import is_http, location_of, without_secrets
from .clients import hub_get
from .file import remote_opener
from .filesystems import FileSystem, FileSystemConnection, Infos, stamp_of
from .http import HttpConnection, HttpFile, probe
from .retries import RequestFailedError, host_of


def list_url(url: str) -> Listing:
    """Lists a remote file, folder or glob. Raises InputError if it cannot, or if nothing is there."""
    host_of(url).forget_outage()
    shown = without_secrets(url)
    try:
        listing = _list_http(url) if is_http(url) else _list_file_system(url)
    except RequestFailedError as failure:
        if not failure.is_missing:
            raise InputError(f"{shown} could not be listed: {failure}.") from None
        status = f": {failure}" if is_http(url) else ""
        raise InputError(f"No file matches {shown}{status}.") from None
    if not listing.named and not listing.folders:
        raise InputError(f"No file matches {shown}.")
    return listing


def _list_http(url: str) -> Listing:
    """Lists one file, since here a question mark is no wildcard, and a page is no folder."""
    file = probe(url)
    path = _as_path(url, url)
    # URLs that differ only in their queries may be two signatures of one file, or two files.
    identity = f"{path} {file.size} {file.etag} {zlib.crc32(file.head)}"
    opener = remote_opener(url, file.size, partial(HttpConnection, file), file.is_one_block)
    entry = Entry(path, location_of(url), file.size, opener, identity, stamp=file.etag or file.modified)
    return Listing(_as_path(url, location_of(url).rpartition("/")[0]), [entry], {})


def _list_file_system(url: str) -> Listing:
    _require_package(url)
    file_system = FileSystem(url)
    root, named, folders = host_of(url).request(file_system.search, url)

    def entries(infos: Infos, folder: str) -> list[Entry]:
        return [
            _entry(url, file_system, name, info)
            for name, info in infos.items()
            if info["type"] == "file" and name[-1] != "/"
            if name == file_system.path or "/." not in name[len(folder) :]  # A hidden file must be named.
        ]

    below = {_as_path(url, folder): entries(infos, folder) for folder, infos in folders.items()}
    return Listing(_as_path(url, root), entries(named, root), below)


def _entry(url: str, file_system: FileSystem, name: str, info: dict[str, Any]) -> Entry:
    location = location_of(file_system.system.unstrip_protocol(name))
    size = info["size"]
    if size is None:
        raise InputError(f"{location} has no size. Download it, or pipe it in.")
    if _protocol(url) == "hf":
        file = HttpFile(partial(hub_get, file_system.system, name), size)
        opener = remote_opener(url, size, partial(HttpConnection, file))
    else:
        opener = remote_opener(url, size, partial(FileSystemConnection, file_system, name, dict(info)))
    path = _as_path(url, name)
    return Entry(path, location, size, opener, identity=path, stamp=stamp_of(info))


def _require_package(url: str) -> None:
    protocol = _protocol(url)
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        install = "the s3 extra, or s3fs" if protocol in ("s3", "s3a") else "the package for it"
        raise InputError(f"To read {protocol}://, install {install}. ({error})") from None
    except ValueError as error:
        raise InputError(f"{without_secrets(url)} could not be listed: {error}.") from None


def _protocol(url: str) -> str:
    return url.partition("://")[0].lower()


def _as_path(url: str, name: str) -> str:
    """Returns the path that stands for `name` among all inputs, local ones too."""
    within = location_of(name).partition("://")[2] if "://" in name else name
    return posixpath.normpath(f"/{_protocol(url)}/{within}")
