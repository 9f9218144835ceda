"""The cache's small files and locks. Of the processes that want a file, one makes it and the rest wait."""

import hashlib
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ..progress import show_elapsed
from .names import NOTE_NAMES

_CHECKSUM_BYTES = 32  # A cached file begins with its checksum, which tells it from a half-written one.
_MOST_NOTES = 1000  # A folder of notes keeps this many. One that is lost is only worked out again.
_LARGEST_NOTE_BYTES = 96  # This is a checksum, and a digest in hexadecimal.

log = logging.getLogger("fastppl")


def cache_folder() -> Path:
    """Returns the folder that FASTPPL_CACHE names, or else the user's own."""
    return Path(os.environ.get("FASTPPL_CACHE") or user_cache_path("fastppl")).expanduser().resolve()


def cached_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """Returns the cached file `name`, which `make` fills if it is missing or damaged."""
    content = read_cached(name)
    if content is not None:
        return content
    path = cache_folder() / name
    with ExitStack() as stack:
        with suppress(OSError):  # A cache that cannot be written costs time only.
            stack.enter_context(wait_for_lock(path))
        content = read_cached(name)
        if content is None:
            content = make()
            if not write_cached(name, content):
                log.warning("%s cannot be written, so each start repeats this step.", path.parent)
    return content


def read_cached(name: str) -> bytes | None:
    """Returns the content of the cached file `name`, or None if it is missing or damaged."""
    with suppress(OSError):
        stored = (cache_folder() / name).read_bytes()
        content = stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == stored[:_CHECKSUM_BYTES]:
            return content
    return None


def write_cached(name: str, content: bytes) -> bool:
    """Writes the cached file `name`, and tells whether that worked."""
    path = cache_folder() / name
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(content).digest() + content)
        if path.parent.name in NOTE_NAMES:
            remove_notes(path.parent.name, keep=_MOST_NOTES)
        return True
    return False


def remove_notes(folder_name: str, keep: int) -> None:
    """Removes all but the `keep` newest files from one of the folders of `NOTE_NAMES`."""
    found = list_named(cache_folder() / folder_name, NOTE_NAMES[folder_name])
    notes = [path for path, status in found.items() if status.st_size <= _LARGEST_NOTE_BYTES]
    notes.sort(key=lambda path: found[path].st_mtime_ns, reverse=True)
    for path in notes[keep:]:
        with suppress(OSError):
            path.unlink()


def list_named(folder: Path, pattern: re.Pattern[str]) -> dict[Path, os.stat_result]:
    """Returns the status of each file and folder in `folder` that has such a name. It follows no link."""
    if folder.is_symlink() or not folder.is_dir():
        return {}
    found = {}
    for path in folder.iterdir():
        if pattern.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another process has just removed it.
                found[path] = path.lstat()
    return {path: status for path, status in found.items() if not stat.S_ISLNK(status.st_mode)}


def lock_path(entry: Path) -> Path:
    """Returns the file that is locked while `entry` is being made, under its own name or a partial one."""
    return entry.with_name(entry.name.partition(".")[0] + ".lock")


@contextmanager
def wait_for_lock(entry: Path) -> Iterator[None]:
    """Holds the entry's lock, once no other process does."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with show_elapsed("Waiting for another fastppl that is filling the cache"):
            stack.enter_context(hold_lock(entry, blocking=True))
        yield


@contextmanager
def hold_lock(entry: Path, blocking: bool) -> Iterator[None]:
    """Holds the entry's lock, and then removes its file. Unless `blocking`, it may raise TimeoutError."""
    path = lock_path(entry)
    with FileLock(path, blocking=blocking):
        try:
            yield
        finally:
            # A waiter notices that the file is gone, and makes another. On Windows, filelock removes it.
            with suppress(OSError):
                path.unlink()
