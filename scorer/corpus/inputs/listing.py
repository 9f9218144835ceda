"""What a local path or glob names, before any choice is made among the files."""

import fnmatch
import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..io.text_stream import File

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    path: str  # absolute, with forward slashes; a URL's begins with its protocol
    location: str  # for messages
    size: int | None  # None for a broken link
    opener: Callable[[bool], File] = field(compare=False)
    same_as: str  # the path with the links to folders resolved
    stamp: str | None = None  # See `Input.stamp`.
    archive: str | None = None  # See `Input.archive`.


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
        matches = list(_glob(root, whole.relative_to(root).parts, is_output))
    files = (path for path in matches if not (path.is_dir() or is_output(path) or is_output(path.parent)))
    return Listing(
        root.as_posix(),
        list(map(_local_entry, files)),
        {
            folder.as_posix(): list(map(_local_entry, _walk(folder, is_output)))
            for folder in filter(Path.is_dir, matches)
        },
    )


def _glob(folder: Path, parts: Sequence[str], is_output: Callable[[Path], bool]) -> Iterator[Path]:
    """The standard library's globs pass over a folder that may not be read, and follow links in circles."""
    part, *rest = parts
    if part == "**":
        for below in _folders(folder, is_output):
            yield from _glob(below, rest or ["*"], is_output)
        return
    for path in _matching(folder, part):
        if not rest:
            yield path
        elif _is_folder(path):
            yield from _glob(path, rest, is_output)


def _matching(folder: Path, pattern: str) -> list[Path]:
    if glob.has_magic(pattern):
        names = fnmatch.filter(os.listdir(folder), pattern)  # noqa: PTH208
        # As in a shell, a hidden name is matched only by a pattern that begins with its dot.
        return [folder / name for name in names if pattern[0] == "." or name[0] != "."]
    try:
        (folder / pattern).lstat()
    except FileNotFoundError:
        return []
    return [folder / pattern]


def _is_folder(path: Path) -> bool:
    """Unlike Path.is_dir, this fails on every version of Python where it is not allowed to look."""
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except PermissionError:
        raise
    except OSError:
        return False


def _folders(root: Path, is_output: Callable[[Path], bool]) -> Iterator[Path]:
    """`root` and the folders below it. One that links lead to as well is given once, by its first path."""
    seen: set[tuple[Path, bool]] = set()
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        # The files below a name such as `_old` are passed over later, so that path must not hide another.
        is_set_aside = any(name[0] == "_" for name in folder.relative_to(root).parts)
        real = folder.resolve()
        if is_output(folder) or (real, False) in seen or (real, is_set_aside) in seen:
            continue
        seen.add((real, is_set_aside))
        yield folder
        below = filter(_is_folder, _matching(folder, "*"))
        waiting += sorted(below, key=lambda path: path.name + "/", reverse=True)


def _walk(root: Path, is_output: Callable[[Path], bool]) -> Iterator[Path]:
    for folder in _folders(root, is_output):
        for path in sorted(_matching(folder, "*")):
            # A broken link is an error, not a file less.
            if (path.is_file() or (path.is_symlink() and not path.is_dir())) and not is_output(path):
                yield path


def local_stamp(status: os.stat_result) -> str:
    """A program can set a file's modification time back, but not its change time."""
    return f"{status.st_mtime_ns} {status.st_ctime_ns}"


def _local_entry(path: Path) -> Entry:
    size = stamp = None
    if path.is_file():
        status = path.stat()
        size = status.st_size
        stamp = local_stamp(status)
    same_as = (path.parent.resolve() / path.name).as_posix()
    return Entry(path.as_posix(), str(path), size, lambda _: path.open("rb"), same_as, stamp)
