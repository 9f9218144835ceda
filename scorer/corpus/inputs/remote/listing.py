"""What a URL names, before any choice is made among the files."""

import math
import posixpath
import re
import zlib
from functools import partial
from typing import Any, NamedTuple

import fsspec

from ....errors import InputError
from ..listing import Entry, Listing
from .clients import HubReply
from .faults import RequestFailed
from .file import Source, open_remote
from .filesystems import FileSystem, FileSystemSource, failing_loudly, stamp_of
from .http import HttpSource
from .probe import probe
from .retries import host_at
from .urls import is_http, location_of, without_secrets

_WILDCARD = re.compile(r"[*?[]")

Infos = dict[str, dict[str, Any]]  # fsspec's details of files and folders, by path


class _Found(NamedTuple):
    system: Any
    root: str
    named: Infos
    folders: dict[str, Infos]


def list_url(url: str) -> Listing:
    host_at(url).forget_outage()
    shown = without_secrets(url)
    try:
        listing = _list_http(url) if is_http(url) else _list_file_system(url)
    except RequestFailed as failure:
        if not failure.fault.missing:
            raise InputError(f"{shown} could not be listed: {failure}.") from None
        status = f": {failure}" if is_http(url) else ""
        raise InputError(f"No file matches {shown}{status}.") from None
    if not listing.named and not listing.folders:
        raise InputError(f"No file matches {shown}.")
    return listing


def _list_http(url: str) -> Listing:
    """Here a question mark is no wildcard, and a page is no folder."""
    source = probe(url)
    path = _place(url, url)
    # URLs that differ only in their queries may be two signatures of one file, or two files.
    same_as = f"{path} {source.size} {source.etag} {zlib.crc32(source.head)}"
    opener = partial(open_remote, source)
    entry = Entry(path, location_of(url), source.size, opener, same_as, source.etag or source.modified)
    return Listing(_place(url, location_of(url).rpartition("/")[0]), [entry], {})


def _list_file_system(url: str) -> Listing:
    _require_package(url)
    file_system = FileSystem(url)
    found = host_at(url).request(lambda: file_system.call(partial(_search, file_system), math.inf), url)

    def entry(name: str, info: dict[str, Any]) -> Entry:
        location = location_of(found.system.unstrip_protocol(name))
        if info["size"] is None:
            raise InputError(f"{location} has no size. Download it, or pipe it in.")
        source: Source
        if _protocol(url) == "hf":
            source = HttpSource(url, partial(HubReply, found.system, name), info["size"])
        else:
            source = FileSystemSource(url, file_system, name, info["size"], stamp_of(info))
        path = _place(url, name)
        return Entry(path, location, info["size"], partial(open_remote, source), path, stamp_of(info))

    def entries(infos: Infos, base: str) -> list[Entry]:
        return [
            entry(name, info)
            for name, info in infos.items()
            if info["type"] == "file" and name[-1] != "/"
            if name == file_system.path or "/." not in name[len(base) :]
        ]

    below = {_place(url, name): entries(infos, name) for name, infos in found.folders.items()}
    return Listing(_place(url, found.root), entries(found.named, found.root), below)


def _search(file_system: FileSystem, system: Any) -> _Found:
    with failing_loudly(system):
        path = file_system.path
        system.invalidate_cache()  # Or a second run in this process would not see new files.
        if wildcard := _WILDCARD.search(path):
            root = path[: wildcard.start()].rpartition("/")[0]
            named = system.glob(path, detail=True)
        else:
            named = {path: system.info(path)}
            root = path if named[path]["type"] == "directory" else path.rpartition("/")[0]
        folders = [name for name, info in named.items() if info["type"] == "directory"]
        return _Found(system, root, named, {name: system.find(name, detail=True) for name in folders})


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


def _place(url: str, name: str) -> str:
    """The path that stands for `name` among all inputs, local ones too."""
    within = location_of(name).partition("://")[2] if "://" in name else name
    return posixpath.normpath(f"/{_protocol(url)}/{within}")
