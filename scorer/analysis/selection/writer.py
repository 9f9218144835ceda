"""Writes a selection: a folder with a copy of each input file, cut down to the records that are kept."""

import hashlib
import json
import os
import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from ...corpus.formats.records import Indices
from ...corpus.inputs.input import Input
from ...corpus.io.errors import UnreadableError
from ...corpus.reader import copy_records
from ...errors import InputError, OutputError
from ...store.atomic import publish, write_atomically
from ...store.folder import SELECTION_NOTE, is_selection
from ..run import Run
from ..run_inputs import changed_input_error

# These files are hidden, so that they are not taken for data.
_LOCK = ".fastppl-select.lock"
_STAGING = ".fastppl-select.writing"  # Unfinished copies have a number after this.

_SYNC_THREADS = 8
_MAX_STAGED = 64


class SelectionWriter:
    """Writes only into an empty folder, or one that the same `criteria` on the same run have begun."""

    def __init__(self, run: Run, folder: Path, criteria: dict[str, Any]) -> None:
        self._run = run
        self._folder = folder
        self._note = json.dumps(criteria | {"run": _run_fingerprint(run)}).encode()
        self._refuse_foreign()
        self._sources = {name: run.inputs.open(name) for name in run.manifest.inputs}
        self._paths = _copy_paths(self._sources, folder)

    def write(self, kept: Iterator[tuple[str, Indices]]) -> int:
        """Copies the rows `kept`, which come in order with their file's name. Returns the number of files."""
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._folder / _LOCK, timeout=0):
                self._refuse_foreign()
                write_atomically(self._folder / SELECTION_NOTE, self._note, self._folder / _STAGING)
                self._copy_missing_files(kept)
        except Timeout:
            raise OutputError(f"Another fastppl is writing to {self._folder}.") from None
        return sum(path.exists() for path in self._paths.values())

    def _refuse_foreign(self) -> None:
        folder = self._folder
        if is_selection(folder):
            if (folder / SELECTION_NOTE).read_bytes() != self._note:
                raise OutputError(f"{folder} holds another selection. Name a new or empty folder.")
        elif folder.exists() and (
            not folder.is_dir() or any(path.name not in (_LOCK, _STAGING) for path in folder.iterdir())
        ):
            raise OutputError(f"{folder} exists and is not empty. Name a new or empty folder.")

    def _copy_missing_files(self, kept: Iterator[tuple[str, Indices]]) -> None:
        """Other threads sync and rename the copies, since each small file would wait for the disk."""
        missing = ((name, rows) for name, rows in self._rows_by_file(kept) if not self._paths[name].exists())
        pending: deque[Future[None]] = deque()
        try:
            with ThreadPoolExecutor(_SYNC_THREADS, "fastppl-publish") as executor:
                for number, (name, rows) in enumerate(missing):
                    if len(pending) >= _MAX_STAGED:
                        pending.popleft().result()
                    staging = self._folder / f"{_STAGING}-{number % _MAX_STAGED}"
                    self._copy(self._sources[name], rows, staging)
                    self._paths[name].parent.mkdir(parents=True, exist_ok=True)
                    pending.append(executor.submit(publish, staging, self._paths[name]))
                for future in pending:
                    future.result()
        finally:
            for staging in self._folder.glob(f"{_STAGING}-*"):  # A killed command may have left some too.
                staging.unlink()

    def _rows_by_file(self, kept: Iterator[tuple[str, Indices]]) -> Iterator[tuple[str, Iterable[Indices]]]:
        """Yields each input that gets a copy, with the batches of its kept rows."""
        without_rows = dict(self._sources)
        for name, batches in groupby(kept, lambda batch: batch[0]):
            del without_rows[name]
            yield name, (rows for _, rows in batches)
        for name, source in without_rows.items():  # A file that is one document is absent if that is dropped.
            if source.format != "text" or self._run.inputs.reading.split != "file":
                yield name, ()

    def _copy(self, source: Input, kept: Iterable[Indices], staging: Path) -> None:
        is_kept = np.zeros(self._run.ledger.rows[source.name], bool)
        for rows in kept:
            is_kept[rows] = True
        seen = 0

        def keep_next(count: int) -> NDArray[np.bool_]:
            nonlocal seen
            seen += count
            if seen > len(is_kept):
                raise changed_input_error(source)
            return is_kept[seen - count : seen]

        reading = self._run.inputs.reading_of(source)
        try:
            with staging.open("wb") as file:
                copy_records(source, reading, keep_next, file)
        except UnreadableError as failure:
            raise InputError(f"{source.location} could not be copied: {failure}.") from None
        if seen != len(is_kept):
            raise changed_input_error(source)
        self._run.inputs.verify(source, reading)  # This comes last, so that a change during the copy shows.


def _run_fingerprint(run: Run) -> str:
    fingerprints = {name: stored.fingerprint for name, stored in run.manifest.inputs.items()}
    return hashlib.sha256(json.dumps([run.ledger.totals.nll, fingerprints]).encode()).hexdigest()


def _copy_paths(sources: dict[str, Input], folder: Path) -> dict[str, Path]:
    """Returns the path of each input's copy, or raises OutputError if one would lie outside `folder`."""

    @cache
    def is_inside(parent: Path) -> bool:
        return Path(os.path.realpath(parent)).is_relative_to(os.path.realpath(folder))

    root = _root_in_copy(sources.values())
    paths = {name: folder / posixpath.normpath(posixpath.join(root, name)) for name in sources}
    for name, path in paths.items():
        if not is_inside(path.parent):  # A link in the file's own place is replaced, and not followed.
            raise OutputError(f"The copy of {name} would lie outside {folder}.")
    return paths


def _root_in_copy(sources: Collection[Input]) -> str:
    """Returns the subfolder for the run's root. It is as deep as any input's name goes up by "../"."""
    depth = max(source.name.split("/").count("..") for source in sources)
    if not depth:
        return ""
    folders = ["_"] * depth  # These stand in for names that are not known.
    inside = next((source for source in sources if not source.name.startswith("../")), None)
    if inside:
        folders += inside.location.replace("\\", "/").removesuffix(inside.name).strip("/").split("/")
    return "/".join(folders[-depth:])
