"""What a path, glob or URL names, before any choice is made among the files."""

import glob
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from .streams import File

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
_LOOK_BLOCK, _RUN_BLOCK = 1 << 16, 1 << 23  # Bytes in one request.


@dataclass(frozen=True)
class Entry:
    path: str  # absolute, with forward slashes; a URL's begins with its protocol
    location: str  # for messages
    size: int | None  # None for a broken link
    opener: Callable[[bool], File]
    same_as: str  # the path with the links to folders resolved


@dataclass(frozen=True)
class Listing:
    root: str
    named: list[Entry]  # by name or by wildcard
    folders: dict[str, list[Entry]]  # all that lies below each folder that was named


def is_url(pattern: str) -> bool:
    return bool(_URL.match(pattern))


def local(pattern: str, is_output: Callable[[Path], bool]) -> Listing:
    whole = Path(os.path.abspath(Path(pattern).expanduser()))  # noqa: PTH100  (a link keeps its own name)
    if whole.is_file():
        return Listing(whole.parent.as_posix(), [_local_entry(whole)], {})
    if whole.is_dir():
        root, matches = whole, [whole]
    else:
        root = next(parent for parent in whole.parents if parent.is_dir())
        # Unlike Path.glob, this leaves hidden files out as a shell does.
        names = glob.glob(str(whole.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        matches = [root / name for name in names]
    files = (path for path in matches if not (path.is_dir() or is_output(path) or is_output(path.parent)))
    return Listing(
        root.as_posix(),
        list(map(_local_entry, files)),
        {
            folder.as_posix(): list(map(_local_entry, _walk(folder, is_output, frozenset())))
            for folder in filter(Path.is_dir, matches)
        },
    )


def _walk(folder: Path, is_output: Callable[[Path], bool], above: frozenset[Path]) -> Iterator[Path]:
    if is_output(folder) or folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, is_output, above | {folder.resolve()})
        elif (path.is_file() or path.is_symlink()) and not is_output(path):
            yield path  # A broken link is an error, not a file less.


def _local_entry(path: Path) -> Entry:
    size = path.stat().st_size if path.is_file() else None
    same_as = (path.parent.resolve() / path.name).as_posix()
    return Entry(path.as_posix(), str(path), size, lambda _: path.open("rb"), same_as)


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
