"""A file on S3, or on another of fsspec's file systems."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import fsspec

from ...io.cancellation import wait_for
from .faults import Replaced
from .file import LOOK_BLOCK, RUN_BLOCK

T = TypeVar("T")

_TIMEOUT_SECONDS = 120  # For one block, since some clients would wait for good.

# The keys under which file systems list a version of a file's content, or else its time of modification.
_STAMPS = (
    *("ETag", "etag", "blob_id", "xet_hash"),
    *("mtime", "LastModified", "last_modified", "modificationTime", "modify"),
)


def stamp_of(info: dict[str, Any]) -> str | None:
    return next((str(info[key]).strip('"') for key in _STAMPS if info.get(key)), None)


class FileSystem:
    """The file system of one URL. One with a single connection, as for SFTP, is made anew when it fails."""

    def __init__(self, url: str) -> None:
        self.path = ""  # of the URL within the file system, known from the first call
        self._url = url
        self._system: Any = None
        self._is_broken = False
        self._turn: AbstractContextManager[Any] = nullcontext()

    def call(self, function: Callable[[Any], T], seconds: float) -> T:
        """Gives fsspec's file system to `function`."""
        try:
            if self._system is None or self._is_broken:
                wait_for(self._connect, _TIMEOUT_SECONDS)
            system, turn = self._system, self._turn

            def in_turn() -> T:
                with turn:
                    return function(system)

            return wait_for(in_turn, seconds)
        except (FileNotFoundError, PermissionError, Replaced):
            raise
        except Exception:
            self._is_broken = self._system is not None and not self._system.async_impl
            raise

    def _connect(self) -> None:
        options = {"skip_instance_cache": True} if self._is_broken else {}
        system, self.path = fsspec.core.url_to_fs(self._url, **options)
        if system.protocol == "ftp":  # Its connection serves one thread at a time.
            self._turn = vars(system).setdefault("fastppl_lock", threading.Lock())
        self._system = system
        self._is_broken = False


@dataclass(repr=False)  # The URL may hold a secret.
class FileSystemSource:
    url: str
    file_system: FileSystem
    path: str
    size: int
    stamp: str | None
    is_one_block: bool = False

    def connect(self, whole: bool) -> "_OpenFile":
        return _OpenFile(self, whole)


class _OpenFile:
    """S3 and GCS tie each read to the version that was opened. Others show a change at the file's end."""

    def __init__(self, source: FileSystemSource, whole: bool) -> None:
        self._source = source
        self._whole = whole
        self._file: Any = None

    def read(self, start: int, end: int) -> bytes:
        return self._source.file_system.call(partial(self._read, start, end), _TIMEOUT_SECONDS)

    def _read(self, start: int, end: int, system: Any) -> bytes:
        source = self._source
        if self._file is None:
            block_size = RUN_BLOCK if self._whole else LOOK_BLOCK
            self._file = system.open(source.path, "rb", block_size=block_size, cache_type="none")
            if isinstance(self._file, fsspec.spec.AbstractBufferedFile):
                self._refuse_change(self._file.details)
        self._file.seek(start)
        content: bytes = self._file.read(end - start)
        if len(content) < end - start or (self._whole and end == source.size):
            self._refuse_change(system.info(source.path))
        return content

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _refuse_change(self, info: dict[str, Any]) -> None:
        source = self._source
        if info["size"] != source.size or (source.stamp and stamp_of(info) not in (None, source.stamp)):
            raise Replaced


@contextmanager
def failing_loudly(system: Any) -> Iterator[None]:
    """fsspec's `glob` and `find` pass over a folder that cannot be listed, with no option against it."""

    def on_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    name = "_walk" if system.async_impl else "walk"
    setattr(system, name, partial(getattr(system, name), on_error=on_error))
    try:
        yield
    finally:
        vars(system).pop(name, None)
