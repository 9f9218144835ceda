"""Makes a file appear whole, and stay after a power cut."""

import os
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes, staging: Path) -> None:
    """Writes `content` to `path` by way of the file `staging`, which is removed if that fails."""
    try:
        staging.write_bytes(content)
        publish(staging, path)
    except BaseException:
        with suppress(OSError):
            staging.unlink()
        raise


def publish(staging: Path, path: Path) -> None:
    """Syncs the finished file `staging` to the disk, and renames it to `path`."""
    with staging.open("r+b") as file:
        os.fsync(file.fileno())
    staging.replace(path)
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
