"""Expands files, folders and globs into a sorted list of files."""

import glob
import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, UsageError
from .formats import FORMATS, format_of
from .records import escaped

_SAMPLES, _SAMPLE_BYTES = 16, 16 << 10

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class Input:
    path: Path
    name: str  # below the inputs' root, with forward slashes
    format: str
    size: int

    def identity(self) -> dict[str, object]:
        """Tells files apart by size and sampled content, so that a copy is the same input."""
        digest = hashlib.sha256()
        with self.path.open("rb") as file:
            for number in range(_SAMPLES):
                file.seek(max(self.size - _SAMPLE_BYTES, 0) * number // (_SAMPLES - 1))
                digest.update(file.read(_SAMPLE_BYTES))
        return {"format": self.format, "size": self.size, "sample": digest.hexdigest()[:32]}


def find_inputs(
    patterns: Iterable[str | os.PathLike[str]], format: str | None, is_output: Callable[[Path], bool]
) -> list[Input]:
    """`is_output` tells the folders whose files are scores, which a folder or glob passes over."""
    if format is not None and format not in FORMATS:
        raise UsageError(f"--format is {format!r}; give one of {', '.join(FORMATS)}.")
    if not (patterns := list(patterns)):
        raise UsageError("Name at least one input.")
    roots, paths = [], set()
    for pattern in patterns:
        whole = Path(os.path.abspath(Path(pattern).expanduser()))  # noqa: PTH100  (a link keeps its own name)
        if whole.is_file():
            root, found = whole.parent, [whole]
        elif whole.is_dir():
            root, found = whole, _in_folder(whole, format, is_output)
        elif whole.exists():
            raise InputError(f"{pattern} is not a regular file. Save its content to one first.")
        else:
            root = next(parent for parent in whole.parents if parent.is_dir())
            # Unlike Path.glob, this leaves hidden files out as a shell does.
            names = glob.glob(str(whole.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
            matches = [root / name for name in names]
            found = [path for path in matches if not path.is_dir() and not is_output(path.parent)]
            for folder in filter(Path.is_dir, matches):
                found += _in_folder(folder, format, is_output)
        if not found:
            raise InputError(
                f"{pattern} holds no file to score." if whole.exists() else f"No file matches {pattern}."
            )
        roots.append(root)
        paths.update(found)
    base = os.path.commonpath(roots)
    # A link to a folder, such as `latest`, would give its files a second time.
    unique = {path.parent.resolve() / path.name: path for path in sorted(paths, reverse=True)}
    return sorted((_input(path, base, format) for path in unique.values()), key=lambda each: each.name)


def _input(path: Path, root: str, format: str | None) -> Input:
    if not path.is_file():
        raise InputError(f"{path} is a broken link, or not a regular file.")
    if (format := format or format_of(path)) is None:
        raise InputError(f"The name of {path} does not tell its format. Pass --format {'|'.join(FORMATS)}.")
    return Input(path, escaped(path.relative_to(root).as_posix()), format, path.stat().st_size)


def _in_folder(folder: Path, format: str | None, is_output: Callable[[Path], bool]) -> list[Path]:
    files = list(_walk(folder, is_output, frozenset()))
    # Spark and Hadoop keep unfinished copies of the data in folders such as _temporary.
    finished = (
        path for path in files if not any(part[0] == "_" for part in path.relative_to(folder).parts[:-1])
    )
    taken = {path for path in finished if format or format_of(path)}
    if any((format or format_of(path)) != "text" for path in taken):
        taken = {path for path in taken if path.stem.lower() not in ("readme", "license", "licence")}
    if others := [path for path in files if path not in taken]:
        log.warning("Passing over %d other file(s) in %s, such as %s.", len(others), folder, others[0].name)
    return list(taken)


def _walk(folder: Path, is_output: Callable[[Path], bool], above: frozenset[Path]) -> Iterator[Path]:
    if is_output(folder) or folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, is_output, above | {folder.resolve()})
        elif path.is_file() or path.is_symlink():  # A broken link is an error, not a file less.
            yield path
