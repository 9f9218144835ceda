"""Lists what a local path or glob names, before any choice is made among the files."""

import fnmatch
import glob
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..io.text_stream import File

IsOutput = Callable[[Path], bool]  # It tells whether a file or folder holds scores, and so is no input.


@dataclass(frozen=True)
class Entry:
    """A listed file, which may become an input. `Input` explains the fields that the two share."""

    path: str  # It is absolute, with forward slashes. A URL's begins with its protocol.
    location: str
    size: int | None  # A broken link has none.
    opener: Callable[[bool], File] = field(compare=False)
    identity: str  # Entries that agree in this are one file, which links to folders may give two paths.
    stamp: str | None = None
    archive: str | None = None


class Listing(NamedTuple):
    """The files that one pattern leads to."""

    root: str
    named: list[Entry]  # The pattern names these itself, or by a wildcard.
    folders: dict[str, list[Entry]]  # These are all the files below each folder that it names.


def list_local(pattern: str, is_output: IsOutput) -> Listing:
    """Lists a local file, folder or glob."""
    path = Path(os.path.abspath(Path(pattern).expanduser()))  # noqa: PTH100  (A link keeps its own name.)
    if path.is_file():
        return Listing(path.parent.as_posix(), [_entry(path)], {})
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    matches = [path] if root == path else list(_glob(root, path.relative_to(root).parts, is_output))
    files = (file for file in matches if not (file.is_dir() or is_output(file) or is_output(file.parent)))
    below = {folder.as_posix(): _walk_files(folder, is_output) for folder in filter(Path.is_dir, matches)}
    return Listing(root.as_posix(), list(map(_entry, files)), below)


def local_stamp(status: os.stat_result) -> str:
    """Returns a file's stamp. It has the change time too, which a program cannot set back."""
    return f"{status.st_mtime_ns} {status.st_ctime_ns}"


def _glob(folder: Path, parts: Sequence[str], is_output: IsOutput) -> Iterator[Path]:
    """Replaces Python's globs, which pass over a folder that may not be read, and follow links in circles."""
    part, *rest = parts
    if part == "**":
        for below in _walk_folders(folder, is_output):
            yield from _glob(below, rest or ["*"], is_output)
        return
    for path in _children_matching(folder, part):
        if not rest:
            yield path
        elif _is_folder(path):
            yield from _glob(path, rest, is_output)


def _children_matching(folder: Path, pattern: str) -> list[Path]:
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


def _walk_folders(root: Path, is_output: IsOutput) -> Iterator[Path]:
    """Yields `root` and the folders below it. One that links also lead to comes once, by its first path."""
    seen: set[tuple[Path, bool]] = set()
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        # The files below a name such as `_old` are passed over later, so that path must not hide another.
        is_leftover = any(name[0] == "_" for name in folder.relative_to(root).parts)
        real = folder.resolve()
        if is_output(folder) or (real, False) in seen or (real, is_leftover) in seen:
            continue
        seen.add((real, is_leftover))
        yield folder
        below = filter(_is_folder, _children_matching(folder, "*"))
        waiting += sorted(below, key=lambda path: path.name + "/", reverse=True)


def _walk_files(root: Path, is_output: IsOutput) -> list[Entry]:
    folders = _walk_folders(root, is_output)
    paths = (path for folder in folders for path in sorted(_children_matching(folder, "*")))
    # A broken link is listed, since it is an error, and not a file less.
    files = (path for path in paths if path.is_file() or (path.is_symlink() and not path.is_dir()))
    return [_entry(path) for path in files if not is_output(path)]


def _entry(path: Path) -> Entry:
    size = stamp = None
    if path.is_file():
        status = path.stat()
        size = status.st_size
        stamp = local_stamp(status)
    identity = (path.parent.resolve() / path.name).as_posix()
    return Entry(path.as_posix(), str(path), size, lambda _: path.open("rb"), identity, stamp)
