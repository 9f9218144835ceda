"""What a local path or glob names, before any choice is made among the files."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .streams import File

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    path: str  # absolute, with forward slashes; a URL's begins with its protocol
    location: str  # for messages
    size: int | None  # None for a broken link
    opener: Callable[[bool], File]
    same_as: str  # the path with the links to folders resolved
    stamp: str | None = None  # See `Input.stamp`.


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
    size = stamp = None
    if path.is_file():
        status = path.stat()
        size = status.st_size
        stamp = (
            f"{status.st_mtime_ns} {status.st_ctime_ns}"  # A program can set the first, but not the second.
        )
    same_as = (path.parent.resolve() / path.name).as_posix()
    return Entry(path.as_posix(), str(path), size, lambda _: path.open("rb"), same_as, stamp)
