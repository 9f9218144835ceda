"""A folder with the inputs' files, each cut down to some of its records."""

import hashlib
import json
import os
import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from ..corpus import Indices, Input, UnreadableError, copy_records
from ..errors import InputError, OutputError
from ..store import SELECTION_NOTE, is_selection, publish
from .run import Run
from .run_inputs import changed

# Hidden, so that they are not taken for data.
_LOCK = ".fastppl-select.lock"
_STAGING = ".fastppl-select.writing"  # The copies on their way have a number after this.

_SYNC_THREADS = 8
_MOST_STAGED = 64


class Mirror:
    """Writes only into an empty folder, or one that the same `choice` from the same run has begun."""

    def __init__(self, run: Run, folder: Path, choice: dict[str, Any]) -> None:
        self._run = run
        self._folder = folder
        self._staging = folder / _STAGING
        self._note = json.dumps(choice | {"run": _fingerprint(run)})
        self._refuse_foreign()
        self._inputs = {name: run.sources.open(name) for name in run.manifest.inputs}
        self._paths = _paths(self._inputs.values(), folder)

    def write(self, kept: Iterator[tuple[str, Indices]]) -> int:
        """`kept` gives files and rows, in order. Returns the number of files in the folder."""
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._folder / _LOCK, timeout=0):
                self._refuse_foreign()
                self._staging.write_text(self._note)
                publish(self._staging, self._folder / SELECTION_NOTE)
                with closing(_Publisher(self._folder)) as publisher:
                    self._copy_all(kept, publisher)
                    publisher.finish()
        except Timeout:
            raise OutputError(f"Another fastppl is writing to {self._folder}.") from None
        return sum(path.exists() for path in self._paths.values())

    def _refuse_foreign(self) -> None:
        folder = self._folder
        if is_selection(folder):
            if (folder / SELECTION_NOTE).read_bytes() != self._note.encode():
                raise OutputError(f"{folder} holds another selection. Name a new or empty folder.")
        elif folder.exists() and (
            not folder.is_dir() or any(each.name not in (_LOCK, _STAGING) for each in folder.iterdir())
        ):
            raise OutputError(f"{folder} exists and is not empty. Name a new or empty folder.")

    def _copy_all(self, kept: Iterator[tuple[str, Indices]], publisher: "_Publisher") -> None:
        rest = dict(self._inputs)
        for name, pieces in groupby(kept, lambda piece: piece[0]):
            self._copy(rest.pop(name), (rows for _, rows in pieces), publisher)
        for source in rest.values():  # A file that is one document is absent if that is dropped.
            if source.format != "text" or self._run.sources.reading.split != "file":
                self._copy(source, (), publisher)

    def _copy(self, source: Input, pieces: Iterable[Indices], publisher: "_Publisher") -> None:
        if (path := self._paths[source.name]).exists():
            return
        wanted = np.zeros(self._run.parts.ledger.rows[source.name], bool)
        for rows in pieces:
            wanted[rows] = True
        seen = 0

        def keep(count: int) -> NDArray[np.bool_]:
            nonlocal seen
            seen += count
            if seen > len(wanted):
                raise changed(source)
            return wanted[seen - count : seen]

        with publisher.staged(path) as staging:
            try:
                with staging.open("wb") as out:
                    copy_records(source, self._run.sources.reading_of(source), keep, out)
            except UnreadableError as failure:
                raise InputError(f"{source.location} could not be copied: {failure}.") from None
            if seen != len(wanted):
                raise changed(source)
            self._run.sources.verify(source)  # After the copy, so that a change during it shows too.


class _Publisher:
    """Syncs and renames finished copies on other threads, since each small file would wait for the disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._executor = ThreadPoolExecutor(_SYNC_THREADS, "fastppl-publish")
        self._pending: deque[Future[None]] = deque()
        self._count = 0

    @contextmanager
    def staged(self, path: Path) -> Iterator[Path]:
        """A hidden file to write, which becomes `path` unless the block raises an error."""
        if len(self._pending) >= _MOST_STAGED:
            self._pending.popleft().result()
        staging = self._folder / f"{_STAGING}-{self._count % _MOST_STAGED}"
        self._count += 1
        yield staging
        path.parent.mkdir(parents=True, exist_ok=True)
        self._pending.append(self._executor.submit(publish, staging, path))

    def finish(self) -> None:
        while self._pending:
            self._pending.popleft().result()

    def close(self) -> None:
        """Also removes what a killed command has left."""
        self._executor.shutdown()
        for staging in self._folder.glob(f"{_STAGING}-*"):
            staging.unlink()


def _fingerprint(run: Run) -> str:
    samples = {name: each.fingerprint for name, each in run.manifest.inputs.items()}
    described = json.dumps([run.parts.ledger.totals.nll, samples])
    return hashlib.sha256(described.encode()).hexdigest()


def _paths(inputs: Collection[Input], folder: Path) -> dict[str, Path]:
    root = _root(inputs)
    paths = {each.name: folder / posixpath.normpath(posixpath.join(root, each.name)) for each in inputs}

    @cache
    def is_inside(parent: Path) -> bool:
        return Path(os.path.realpath(parent)).is_relative_to(os.path.realpath(folder))

    for name, path in paths.items():
        if not is_inside(path.parent):  # A link in the file's own place is replaced, and not followed.
            raise OutputError(f"The copy of {name} would lie outside {folder}.")
    return paths


def _root(inputs: Collection[Input]) -> str:
    """Where the run's root lies in the copy: as deep as files added from beside it go up, by "../"."""
    depth = max(each.name.split("/").count("..") for each in inputs)
    if not depth:
        return ""
    folders = ["_"] * depth  # in place of names that are not known
    if below := next((each for each in inputs if not each.name.startswith("../")), None):
        folders += below.location.replace("\\", "/").removesuffix(below.name).strip("/").split("/")
    return "/".join(folders[-depth:])
