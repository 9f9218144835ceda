"""Writes a bundle's folder so that it appears whole or not at all, in the cache or anywhere else."""

import errno
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..errors import ModelError
from ..progress import show_elapsed
from .bound import drop_all_unused, making_room
from .entries import discard, partial_path
from .files import cache_folder, wait_for_lock

Opened = TypeVar("Opened")

_DISK_FULL = errno.ENOSPC, errno.EDQUOT
_NOT_WRITABLE = errno.EACCES, errno.EROFS

log = logging.getLogger("fastppl")


def cached_folder(folder: Path, fill: Callable[[Path], None], read: Callable[[Path], Opened]) -> Opened:
    """Returns `read(folder)`. If that finds the folder missing or damaged, `fill` writes it first.

    Of several processes that want the folder, one writes it and the rest wait.
    """
    with suppress(ModelError, FileNotFoundError):
        return read(folder)
    while True:
        try:
            return _fill_and_read(folder, fill, read)
        except OSError as error:
            if error.errno in _NOT_WRITABLE and not os.access(folder.parent, os.W_OK):
                raise ModelError(
                    f"The cache, {cache_folder()}, lacks this model and cannot be written "
                    f"({error.strerror}). Set FASTPPL_CACHE to a folder of your own."
                ) from None
            if error.errno not in _DISK_FULL:
                raise
            cause = error.strerror
        # The bound cannot foresee a quota, or what other programs write.
        if not drop_all_unused():
            raise ModelError(
                f"The disk of the cache, {cache_folder()}, is too full for this model ({cause}). Free some "
                "space, or set FASTPPL_CACHE to a folder on a larger disk. `fastppl cache` lists its bundles."
            )


def publish_folder(folder: Path, fill: Callable[[Path], None], staging: Path) -> None:
    """Has `fill` write the new folder `staging`, and renames that to `folder`, which is the user's own."""
    try:
        _write_and_rename(folder, fill, staging)
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        raise ModelError(
            f"The disk of {folder} is too full for this model ({error.strerror}). "
            "Free some space, or name a folder on a larger disk."
        ) from None


def _fill_and_read(folder: Path, fill: Callable[[Path], None], read: Callable[[Path], Opened]) -> Opened:
    # Nothing removes the bundle while its lock is held, and by then `read` has taken a lease.
    with wait_for_lock(folder):
        with suppress(ModelError, FileNotFoundError):
            return read(folder)
        if folder.exists():
            log.warning("The cached model in %s is damaged, so it is made again.", folder)
            discard(folder)
        for leftover in folder.parent.glob(f"{folder.name}.*partial"):
            with suppress(OSError):
                discard(leftover)
        with making_room():
            _write_and_rename(folder, fill, partial_path(folder))
            return read(folder)


def _write_and_rename(folder: Path, fill: Callable[[Path], None], staging: Path) -> None:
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
