"""Searches and reads S3, or another of fsspec's file systems."""

import math
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import fsspec

from ...io.cancellation import wait_for
from .file import CHECK_BLOCK, RUN_BLOCK
from .retries import ReplacedError

T = TypeVar("T")
Infos = dict[str, dict[str, Any]]  # These are fsspec's details of files and folders, by path.

_TIMEOUT_SECONDS = 120  # This is for one block, since some clients would wait for good.
# File systems list a version of a file's content under one of these keys, or else its time of modification.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "xet_hash")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "modificationTime", "modify")


def stamp_of(info: dict[str, Any]) -> str | None:
    """Returns a file's stamp from fsspec's details of it."""
    return next((str(info[key]).strip('"') for key in _VERSION_KEYS + _TIME_KEYS if info.get(key)), None)


class FileSystem:
    """The file system of one URL. One with a single connection, as for SFTP, is made anew when it fails."""

    def __init__(self, url: str) -> None:
        self.system: Any = None  # The first call sets fsspec's file system, and the URL's path within it.
        self.path = ""
        self._url = url
        self._is_broken = False
        self._lock: AbstractContextManager[Any] = nullcontext()

    def search(self) -> tuple[str, Infos, dict[str, Infos]]:
        """Returns the URL's root, what the URL names, and the files below each folder that it names."""
        return self.call(self._search, math.inf)

    def call(self, function: Callable[[Any], T], seconds: float) -> T:
        """Calls `function` with fsspec's file system, and waits for it so many seconds at most."""

        def call_locked(system: Any, lock: AbstractContextManager[Any]) -> T:
            with lock:
                return function(system)

        try:
            if self.system is None or self._is_broken:
                wait_for(self._connect, _TIMEOUT_SECONDS)
            return wait_for(partial(call_locked, self.system, self._lock), seconds)
        except (FileNotFoundError, PermissionError, ReplacedError):
            raise
        except Exception:
            self._is_broken = self.system is not None and not self.system.async_impl
            raise

    def _connect(self) -> None:
        options = {"skip_instance_cache": True} if self._is_broken else {}
        system, self.path = fsspec.core.url_to_fs(self._url, **options)
        if system.protocol == "ftp":  # Its connection serves one thread at a time.
            self._lock = vars(system).setdefault("fastppl_lock", threading.Lock())
        self.system = system
        self._is_broken = False

    def _search(self, system: Any) -> tuple[str, Infos, dict[str, Infos]]:
        # fsspec's `glob` and `find` pass over a folder that cannot be listed, and have no option against it.
        walk = "_walk" if system.async_impl else "walk"
        setattr(system, walk, partial(getattr(system, walk), on_error=_raise_unless_missing))
        try:
            system.invalidate_cache()  # Otherwise a second run in this process would not see new files.
            before_wildcard = re.split(r"[*?[]", self.path)[0]
            is_glob = before_wildcard != self.path
            named = system.glob(self.path, detail=True) if is_glob else {self.path: system.info(self.path)}
            folders = [name for name, info in named.items() if info["type"] == "directory"]
            root = self.path if folders and not is_glob else before_wildcard.rpartition("/")[0]
            return root, named, {name: system.find(name, detail=True) for name in folders}
        finally:
            vars(system).pop(walk, None)


class FileSystemConnection:
    """A `Connection` by fsspec. S3 and GCS tie each read to one version. Others show a change at the end."""

    def __init__(self, file_system: FileSystem, path: str, listed: dict[str, Any], whole: bool) -> None:
        self._file_system = file_system
        self._path = path
        self._size = listed["size"]
        self._stamp = stamp_of(listed)
        self._whole = whole
        self._file: Any = None

    def read(self, start: int, end: int) -> bytes:
        """Returns these bytes of the file. Raises ReplacedError if it is not as it was listed."""
        return self._file_system.call(partial(self._read, start, end), _TIMEOUT_SECONDS)

    def close(self) -> None:
        """Closes fsspec's file."""
        if self._file is not None:
            self._file.close()

    def _read(self, start: int, end: int, system: Any) -> bytes:
        if self._file is None:
            block_size = RUN_BLOCK if self._whole else CHECK_BLOCK
            self._file = system.open(self._path, "rb", block_size=block_size, cache_type="none")
            if isinstance(self._file, fsspec.spec.AbstractBufferedFile):
                self._refuse_change(self._file.details)
        self._file.seek(start)
        content: bytes = self._file.read(end - start)
        if len(content) < end - start or (self._whole and end == self._size):
            self._refuse_change(system.info(self._path))
        return content

    def _refuse_change(self, info: dict[str, Any]) -> None:
        if info["size"] != self._size or (self._stamp and stamp_of(info) not in (None, self._stamp)):
            raise ReplacedError


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
