"""Keeps the cache within its bound, by dropping the bundles that were least recently used."""

import logging
import os
import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ..errors import ModelError
from .entries import CachedBundle, cached_bundles, partial_bytes, remove_leftovers
from .files import cache_folder
from .names import BUNDLES

BOUND_VARIABLE = "FASTPPL_CACHE_SIZE"

_DEFAULT_BYTES = 50 * 10**9
# The cache may take these shares of its room, which is the disk's free space and what it holds already.
_DEFAULT_SHARE = 0.5
_LARGEST_SHARE = 0.9
_WATCH_SECONDS = 0.25
_PREFIXES = "KMGT"
_MOST_NAMED = 3

log = logging.getLogger("fastppl")


def bound_bytes(held_bytes: int) -> int:
    """Returns the most that the cache may hold, given that it holds `held_bytes`."""
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    room = shutil.disk_usage(existing).free + held_bytes
    setting = os.environ.get(BOUND_VARIABLE)
    if setting:
        return int(min(_parse_size(setting), _LARGEST_SHARE * room))
    return int(min(_DEFAULT_BYTES, _DEFAULT_SHARE * room))


@contextmanager
def making_room() -> Iterator[None]:
    """Trims the cache before an export, while that writes, and after it.

    Watching the disk needs no estimate of the bundle's size, and also counts the exports of other processes.
    """
    if (cache_folder() / BUNDLES).is_symlink():
        log.warning(
            "%s is a link, so fastppl removes no bundle from it. To move the cache, set FASTPPL_CACHE.",
            cache_folder() / BUNDLES,
        )
    remove_leftovers()
    dropped = _trim()
    finished = threading.Event()

    def trim() -> None:
        with suppress(OSError):  # A fault here must not cost the export.
            dropped.extend(_trim())

    def watch() -> None:
        while not finished.wait(_WATCH_SECONDS):
            trim()
        trim()

    watcher = threading.Thread(target=watch, name="fastppl-cache", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        _log_dropped(dropped, f"to keep it within its bound ({BOUND_VARIABLE})")


def drop_all_unused() -> bool:
    """Makes all the room that the cache can give, for a full disk. Tells whether that was any."""
    dropped = _drop_oldest(_unpinned_bundles(), wanted_bytes=float("inf"))
    _log_dropped(dropped, "because the disk is full")
    return bool(dropped)


def format_size(size: int) -> str:
    """Returns a number of bytes as a person would write it, such as "1.5 GB"."""
    power = min(max((len(str(size)) - 1) // 3, 1), len(_PREFIXES))
    return f"{size / 1000**power:,.1f} {_PREFIXES[power - 1]}B"


def _parse_size(setting: str) -> float:
    if setting.strip() == "0":
        return 0
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?([{_PREFIXES}])(I?)B?", setting.strip().upper())
    if not match:
        raise ModelError(f"{BOUND_VARIABLE} is {setting!r}. Give a size with its unit, such as 20GB.")
    number, prefix, is_binary = match.groups()
    unit: int = (1024 if is_binary else 1000) ** (_PREFIXES.index(prefix) + 1)
    return float(number) * unit


def _trim() -> list[tuple[str, int]]:
    # A bundle that is completed between these two looks is missed once, and not counted twice.
    bundles = _unpinned_bundles()
    held_bytes = sum(bundle.size for bundle in bundles) + partial_bytes()
    return _drop_oldest(bundles, wanted_bytes=held_bytes - bound_bytes(held_bytes))


def _unpinned_bundles() -> list[CachedBundle]:
    return [bundle for bundle in cached_bundles() if not bundle.is_pinned]


def _drop_oldest(bundles: Sequence[CachedBundle], wanted_bytes: float) -> list[tuple[str, int]]:
    """Removes the first of `bundles` that are not in use. Returns the model and the size of each."""
    dropped = []
    for bundle in bundles:
        if wanted_bytes <= 0:
            break
        model = bundle.describe().model
        if bundle.remove():
            dropped.append((model, bundle.size))
        if not bundle.folder.exists():  # Another process may have been quicker.
            wanted_bytes -= bundle.size
    return dropped


def _log_dropped(dropped: Sequence[tuple[str, int]], reason: str) -> None:
    if not dropped:
        return
    names = ", ".join(repr(model) for model, _ in dropped[:_MOST_NAMED])
    if len(dropped) > _MOST_NAMED:
        names += f" and {len(dropped) - _MOST_NAMED:,} more"
    freed = format_size(sum(size for _, size in dropped))
    log.info("Dropped the export of %s (%s) from the cache, %s.", names, freed, reason)
