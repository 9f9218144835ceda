"""What a URL names, and its bytes."""

import io
import posixpath
import re
from functools import partial
from typing import Any

from ..errors import InputError
from .listing import Entry, Listing
from .streams import File

_WILDCARD = re.compile(r"[*?[]")
_LOOK_BLOCK, _RUN_BLOCK = 1 << 16, 1 << 23  # Bytes in one request.


def remote(url: str) -> Listing:
    import fsspec

    protocol = url.partition("://")[0].lower()
    try:
        system, path = fsspec.core.url_to_fs(url)
        system.invalidate_cache()  # Or a second run in this process would not see new files.
        if protocol in ("http", "https"):  # Their ? is no wildcard, and a page is no folder.
            root, found = path.partition("?")[0].rpartition("/")[0], {path: system.info(path)}
        elif wildcard := _WILDCARD.search(path):
            root, found = path[: wildcard.start()].rpartition("/")[0], system.glob(path, detail=True)
        else:
            found = {path: system.info(path)}
            root = path if found[path]["type"] == "directory" else path.rpartition("/")[0]
        folders = {
            name: system.find(name, detail=True)
            for name, info in found.items()
            if info["type"] == "directory"
        }
    except FileNotFoundError:
        return Listing("/", [], {})
    except ImportError as error:
        install = "the s3 extra, or s3fs" if protocol in ("s3", "s3a") else "the package for it"
        raise InputError(f"To read {protocol}://, install {install}. ({error})") from None
    except Exception as error:  # Each file system has error classes of its own.
        raise InputError(f"{_public(url)} could not be listed: {str(error).replace(url, 'it')}") from None

    def place(name: str) -> str:
        return posixpath.normpath(
            f"/{protocol}/{_public(name).partition('://')[2] if '://' in name else name}"
        )

    def entries(infos: dict[str, Any], base: str) -> list[Entry]:
        files = {name: info for name, info in infos.items() if info["type"] == "file" and name[-1] != "/"}
        if unsized := [name for name, info in files.items() if info["size"] is None]:
            raise InputError(f"{_public(unsized[0])} has no size. Download it, or pipe it in.")
        return [
            Entry(
                place(name),
                _public(system.unstrip_protocol(name)),
                info["size"],
                partial(_open_remote, system, name),
                place(name),
            )
            for name, info in files.items()
            if name == path or "/." not in name[len(base) :]
        ]

    below = {place(name): entries(infos, name) for name, infos in folders.items()}
    return Listing(place(root), entries(found, root), below)


def _open_remote(system: Any, path: str, whole: bool) -> File:
    """By ranges, since a connection left open while the model works would time out."""
    return io.BufferedReader(system.open(path, "rb", block_size=_RUN_BLOCK if whole else _LOOK_BLOCK))


def _public(url: str) -> str:
    """Without a password or a signed query, which must not reach the run folder or a log."""
    url = re.sub(r"(?<=://)[^/@]*@", "", url)
    return url.partition("?")[0] if url.lower().startswith("http") else url
