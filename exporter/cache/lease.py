"""Keeps a cached bundle from being removed while it is in use.

Each user holds the bundle's manifest open, with a shared lock on it. That needs no right to write, passes to
a forked child, and ends with the process. filelock's shared locks are files that each user must write.
Windows needs no lock, because it refuses to rename a file that is open, or the folder that holds one.
"""

import errno
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .names import BUNDLE_NAME, MANIFEST

if sys.platform != "win32":
    import fcntl


class Lease:
    """A hold on the bundle in `folder`, which lasts as long as this object does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        manifest = folder / MANIFEST
        descriptor = os.open(manifest, os.O_RDONLY)
        # Closing it, where unlocking would not, leaves the lock to a forked process that shares it.
        weakref.finalize(self, os.close, descriptor)
        if sys.platform != "win32":
            with suppress(OSError):  # On a file system without locks, `exclude_users` fails too.
                fcntl.flock(descriptor, fcntl.LOCK_SH)
        if not os.path.samestat(os.fstat(descriptor), manifest.stat()):
            raise FileNotFoundError(errno.ENOENT, "The bundle has just been removed", str(folder))
        _mark_used(folder)
        weakref.finalize(self, _mark_used, folder)

    def __reduce__(self) -> tuple[Callable[[Path], "Lease"], tuple[Path]]:
        return Lease, (self._folder,)


def take_lease(folder: Path) -> Lease | None:
    """Returns a lease on a bundle of any cache, and None for a user's own bundle."""
    folder = folder.resolve()
    return Lease(folder) if BUNDLE_NAME.fullmatch(folder.name) else None


@contextmanager
def exclude_users(folder: Path) -> Iterator[None]:
    """Lets no lease begin on the bundle. Raises BlockingIOError if there is one, and OSError if in doubt."""
    manifest = folder / MANIFEST
    if sys.platform == "win32":
        try:
            manifest.rename(manifest)
        except PermissionError:
            raise BlockingIOError from None
        yield
    else:
        # NFS gives an exclusive lock only on a file that is open for writing.
        with manifest.open("r+b" if os.access(manifest, os.W_OK) else "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), manifest.stat()):
                raise BlockingIOError  # The bundle has just been made anew, for a run that is starting.
            yield


def _mark_used(folder: Path) -> None:
    """Sets the folder's modification time, which stands for the bundle's last use."""
    with suppress(OSError):
        os.utime(folder)
