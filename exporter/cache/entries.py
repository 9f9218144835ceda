"""Lists the cached bundles, and removes them and what killed processes have left."""

import os
import re
import shutil
import stat
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import ModelError
from ..json_file import Json, read_json
from .files import cache_folder, hold_lock, list_named, lock_path, remove_notes
from .lease import exclude_users
from .names import (
    BUNDLE_NAME,
    BUNDLES,
    FIRST_RULES_INT8_NAME,
    LOCK_NAME,
    MANIFEST,
    NOTE_NAMES,
    PARTIAL_NAME,
    SOURCE,
)


class Description(NamedTuple):
    """What a cached bundle was exported from, and for what. A damaged manifest leaves these unknown."""

    model: str
    revision: str | None
    fingerprint: str | None
    precision: str | None
    device: str | None


@dataclass(frozen=True)
class CachedBundle:
    """A bundle's folder in the cache, with its size in bytes and the POSIX time of its last use."""

    folder: Path
    size: int
    last_used: float

    @property
    def is_pinned(self) -> bool:
        """Whether the bound spares it. No export gives these int8 weights again, and a run may want them."""
        return bool(FIRST_RULES_INT8_NAME.fullmatch(self.folder.name))

    def describe(self) -> Description:
        """Reads which model this is. It checks no file, and does not count as a use."""
        manifest: Json = {}
        with suppress(ModelError, OSError):
            manifest = read_json(self.folder / MANIFEST)
        values = {key: value for key, value in manifest.items() if isinstance(value, str)}
        if "own_precision" in values:
            values["precision"] = values["own_precision"]
        model = values.get("source", self.folder.name)
        with suppress(OSError):
            model = (self.folder / SOURCE).read_text("utf-8", errors="replace") or model
        return Description(model, *map(values.get, Description._fields[1:]))

    def is_in_use(self) -> bool:
        """Tells whether any process holds a lease on it."""
        try:
            with exclude_users(self.folder):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def remove(self) -> bool:
        """Removes the bundle, unless it is in use or is not this user's to remove. Tells whether it did."""
        if not os.access(self.folder, os.W_OK):
            return False
        try:
            with _exclude_writer(self.folder), exclude_users(self.folder):
                doomed = self.folder.rename(partial_path(self.folder))
        except OSError:
            return False
        shutil.rmtree(doomed, ignore_errors=True)
        return True


def cached_bundles() -> list[CachedBundle]:
    """Returns the bundles in the cache, from the least recently used to the most."""
    folders = _list_folders(BUNDLE_NAME).items()
    bundles = [CachedBundle(folder, _folder_bytes(folder), status.st_mtime) for folder, status in folders]
    return sorted(bundles, key=lambda bundle: bundle.last_used)


def partial_bytes() -> int:
    """Returns how much the exports that are under way, or were killed, have written."""
    return sum(_folder_bytes(folder) for folder in _list_folders(PARTIAL_NAME) if lock_path(folder).exists())


def record_source(folder: Path, model: str, revision: str | None) -> None:
    """Notes the path or the Hub id under which the cached bundle in `folder` was first asked for."""
    name = str(Path(model).resolve()) if Path(model).exists() else model
    with suppress(OSError), (folder / SOURCE).open("x", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{name}@{revision}" if revision else name)


def clear() -> list[CachedBundle]:
    """Removes every bundle that is not in use, and the small files about models. Returns those bundles."""
    remove_leftovers()
    for folder_name in NOTE_NAMES:
        remove_notes(folder_name, keep=0)
    return [bundle for bundle in cached_bundles() if bundle.remove()]


def remove_leftovers() -> None:
    """Removes the partial folders and the lock files of no living process, and bundles without a manifest."""
    for folder in _list_folders(BUNDLE_NAME):
        if not os.path.lexists(folder / MANIFEST):
            with suppress(OSError), hold_lock(folder, blocking=False):
                if not (folder / MANIFEST).exists():  # It may have been made anew meanwhile.
                    discard(folder)
    for folder in _list_folders(PARTIAL_NAME):
        with suppress(OSError), _exclude_writer(folder):
            discard(folder)
    for path in list_named(cache_folder() / BUNDLES, LOCK_NAME):
        with suppress(OSError), hold_lock(path, blocking=False):
            pass  # Letting go of a lock removes its file.


def discard(folder: Path) -> None:
    """Removes a folder. It is renamed first, so that no process finds half of it under its own name."""
    shutil.rmtree(folder.rename(partial_path(folder)), ignore_errors=True)


def partial_path(folder: Path) -> Path:
    """Returns a new name for a bundle's folder, for the time in which it is not whole."""
    return lock_path(folder).with_suffix(f".{os.urandom(4).hex()}.partial")


def _exclude_writer(folder: Path) -> AbstractContextManager[None]:
    """Raises TimeoutError if an export of that bundle is under way. It makes no file, as on a full disk."""
    return hold_lock(folder, blocking=False) if lock_path(folder).exists() else nullcontext()


def _list_folders(pattern: re.Pattern[str]) -> dict[Path, os.stat_result]:
    found = list_named(cache_folder() / BUNDLES, pattern)
    return {path: status for path, status in found.items() if stat.S_ISDIR(status.st_mode)}


def _folder_bytes(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # An export removes files as it goes.
                size += Path(parent, name).lstat().st_size
    return size
