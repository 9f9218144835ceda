"""The SHA-256 of files, and a folder's list of them in the form that `sha256sum --check` reads."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from .cache import read_cached, write_cached
from .progress import show_elapsed

CHECKSUMS = "SHA256SUMS"

_SMALLEST_CACHED_BYTES = 1 << 20  # A smaller file is read as quickly as its cached digest.

# The digests of the files that this process has just written. They outlast the renaming of their folder.
_just_written: dict[tuple[object, ...], str] = {}


def files_digest(paths: Iterable[Path], extra: str = "") -> str:
    """Returns a SHA-256 that changes with the name or the content of any of these files, and with `extra`."""
    listing = "".join(f"{path.name} {_digest(path)}\n" for path in paths)
    return hashlib.sha256((listing + extra).encode()).hexdigest()


def write_checksums(folder: Path) -> None:
    """Writes the folder's SHA256SUMS, which lists every other file in it."""
    paths = [path for path in sorted(folder.iterdir()) if path.name != CHECKSUMS]
    with show_elapsed("Computing the bundle's checksums"):
        digests = {path: _read_digest(path) for path in paths}
    _just_written.clear()
    _just_written.update({(path.name, *_state(path)): digest for path, digest in digests.items()})
    lines = [f"{digest}  {path.name}\n" for path, digest in digests.items()]
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())


def first_mismatch(folder: Path, names: Iterable[str]) -> Path | None:
    """Returns a file that is not as the folder's SHA256SUMS has it, if there is one."""
    if not (folder / CHECKSUMS).is_file():
        return folder / CHECKSUMS
    lines = (folder / CHECKSUMS).read_bytes().splitlines()
    changed = (name for name in names if f"{_digest(folder / name)}  {name}".encode() not in lines)
    return next((folder / name for name in changed), None)


def _digest(path: Path) -> str:
    """Returns the SHA-256 of the whole file, which is cached until the file is touched."""
    if path.stat().st_size < _SMALLEST_CACHED_BYTES:
        return _read_digest(path)
    state = (path.resolve(), *_state(path))
    return _cached_digest(path, f"digests/{hashlib.sha256(repr(state).encode()).hexdigest()}")


@cache  # One command opens a bundle several times, and the cache on disk may be read-only.
def _cached_digest(path: Path, cache_name: str) -> str:
    digest = read_cached(cache_name)
    if digest is None:
        known = _just_written.pop((path.name, *_state(path)), None)
        with show_elapsed(f"Reading {path.name} for its checksum"):
            digest = (known or _read_digest(path)).encode()
        write_cached(cache_name, digest)
    return digest.decode()


def _state(path: Path) -> tuple[int, ...]:
    """Returns what changes whenever a file is touched."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
