"""A folder with the inputs' files, each cut down to some of its records."""

import hashlib
import json
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from ..corpus import Indices, Input, copy_records
from ..errors import OutputError
from ..store import SELECTION_NOTE, is_selection, publish
from .runs import Run
from .sources import changed

# Hidden, so that they are not taken for data.
_LOCK = ".fastppl-select.lock"
_STAGING = ".fastppl-select.writing"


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
                rest = dict(self._inputs)
                for name, pieces in groupby(kept, lambda each: each[0]):
                    self._copy(rest.pop(name), (rows for _, rows in pieces))
                for source in rest.values():  # A file that is one document is absent if that is dropped.
                    if source.format != "text" or self._run.sources.reading.split != "file":
                        self._copy(source, ())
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

    def _copy(self, source: Input, pieces: Iterable[Indices]) -> None:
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

        try:
            with self._staging.open("wb") as out:
                copy_records(source, self._run.sources.reading, keep, out)
            if seen != len(wanted):
                raise changed(source)
            self._run.sources.verify(source)  # After the copy, so that a change during it shows too.
            path.parent.mkdir(parents=True, exist_ok=True)
            publish(self._staging, path)
        finally:
            self._staging.unlink(missing_ok=True)


def _fingerprint(run: Run) -> str:
    samples = {name: each.sample for name, each in run.manifest.inputs.items()}
    described = json.dumps([run.settings, run.parts.ledger.totals.nll, samples])
    return hashlib.sha256(described.encode()).hexdigest()


def _paths(inputs: Collection[Input], folder: Path) -> dict[str, Path]:
    root = _root(inputs)
    paths = {each.name: folder / posixpath.normpath(posixpath.join(root, each.name)) for each in inputs}
    for name, path in paths.items():
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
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
