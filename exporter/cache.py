"""The cache of files and folders. Of several processes that want an entry, one makes it and the rest wait."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

from .errors import ModelError
from .progress import show_elapsed

Opened = TypeVar("Opened")

_CHECKSUM_BYTES = 32  # A cached file begins with its checksum, which tells it from a half-written one.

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
            stack.enter_context(_lock(path))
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
        return True
    return False


def cached_folder(folder: Path, fill: Callable[[Path], None], read: Callable[[Path], Opened]) -> Opened:
    """Returns `read(folder)`. If that finds the folder missing or damaged, `fill` writes it first."""
    with suppress(ModelError, FileNotFoundError):
        return read(folder)
    with _lock(folder):
        if folder.exists():
            with suppress(ModelError, FileNotFoundError):
                return read(folder)
            log.warning("The cached model in %s is damaged, so it is made again.", folder)
            shutil.rmtree(folder)
        publish_folder(folder, fill, staging=folder.with_suffix(".partial"))
    return read(folder)


def publish_folder(folder: Path, fill: Callable[[Path], None], staging: Path) -> None:
    """Has `fill` write `staging`, and renames that, so that `folder` appears whole or not at all."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        fill(staging)
        for path in staging.iterdir():
            with show_elapsed(f"Saving {path.name}"), path.open("r+b") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            folder.rmdir()
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _lock(entry: Path) -> AbstractContextManager[object]:
    """Waits for the entry's lock and takes it. Leaving the returned context lets go of it."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with show_elapsed("Waiting for another fastppl that is filling the cache"):
        return FileLock(entry.with_suffix(".lock")).acquire()
