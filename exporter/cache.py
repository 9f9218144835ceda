"""The cache's folder, and how many processes at once share what is in it."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from .progress import show_elapsed

_CHECKSUM_BYTES = 32

log = logging.getLogger("fastppl")


def cache_folder() -> Path:
    """Returns the folder that FASTPPL_CACHE names, or else the user's own."""
    return Path(os.environ.get("FASTPPL_CACHE") or user_cache_path("fastppl")).expanduser().resolve()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the lock file `path`, once any other process has let go of it."""
    with ExitStack() as stack:
        with show_elapsed("Waiting for another fastppl that is filling the cache"):
            stack.enter_context(FileLock(path))
        yield


def cached_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """Returns the cached file `name`, which `make` fills if it is missing or damaged.

    Of several processes, one makes it and the others wait. A cache that cannot be written costs time only.
    """
    path = cache_folder() / name
    if (content := _read_whole(path)) is not None:
        return content
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path.with_suffix(".lock")))
        if (content := _read_whole(path)) is None:
            content = make()
            try:
                path.write_bytes(hashlib.sha256(content).digest() + content)
            except OSError:
                log.warning("%s cannot be written, so each start repeats this step.", path.parent)
    return content


def _read_whole(path: Path) -> bytes | None:
    """The checksum at the file's start tells a whole file from a damaged or half-written one."""
    with suppress(OSError):
        stored = path.read_bytes()
        content = stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == stored[:_CHECKSUM_BYTES]:
            return content
    return None
