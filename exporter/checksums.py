"""The SHA-256 of files, and a folder's list of them in the form that `sha256sum --check` reads."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from .cache import cache_folder
from .progress import show_elapsed

CHECKSUMS = "SHA256SUMS"

_WORTH_REMEMBERING = 1 << 20  # A smaller file is read as quickly as a note on it.


def digest(path: Path) -> str:
    """Returns the SHA-256 of the whole file, which is remembered until the file is touched."""
    stat = path.stat()
    if stat.st_size < _WORTH_REMEMBERING:
        return _read_digest(path)
    state = (path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return _remembered_digest(path, state)


@cache  # One command opens a bundle several times, and the cache on disk may be read-only.
def _remembered_digest(path: Path, state: tuple[object, ...]) -> str:
    note = cache_folder() / "digests" / hashlib.sha256(repr(state).encode()).hexdigest()
    with suppress(OSError, ValueError):
        known = bytes.fromhex(note.read_text())
        if len(known) == hashlib.sha256().digest_size:
            return known.hex()
    with show_elapsed(f"Reading {path.name} for its checksum"):
        found = _read_digest(path)
    with suppress(OSError):  # A read-only cache costs time only.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(found)
    return found


def listing(paths: Iterable[Path]) -> str:
    """Returns a text that changes with the name or the content of any of these files."""
    return "".join(f"{path.name} {digest(path)}\n" for path in paths)


def write_checksums(folder: Path) -> None:
    """Lists every other file of the folder."""
    paths = [path for path in sorted(folder.iterdir()) if path.name != CHECKSUMS]
    with show_elapsed("Computing the bundle's checksums"):
        lines = [_line(_read_digest(path), path.name) for path in paths]
    (folder / CHECKSUMS).write_bytes(b"\n".join(lines) + b"\n")


def first_mismatch(folder: Path, names: Iterable[str]) -> Path | None:
    """Returns a file that is not as the folder's list of checksums has it, if there is one."""
    if not (folder / CHECKSUMS).is_file():
        return folder / CHECKSUMS
    lines = set((folder / CHECKSUMS).read_bytes().splitlines())
    return next((folder / name for name in names if _line(digest(folder / name), name) not in lines), None)


def _line(checksum: str, name: str) -> bytes:
    return f"{checksum}  {name}".encode()


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
