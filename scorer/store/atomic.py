"""Makes a file appear whole, and stay after a power cut."""

import os
from contextlib import suppress
from pathlib import Path


def publish(staging: Path, path: Path) -> None:
    with staging.open("r+b") as file:
        os.fsync(file.fileno())
    staging.replace(path)
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
