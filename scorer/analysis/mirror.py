"""A folder with the inputs' files, each cut down to some of its records."""

import hashlib
import json
import posixpath
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from ..corpus import Input, copy_records
from ..errors import InputError, OutputError
from ..store import publish
from .runs import Run

# Hidden, so that they are not taken for data.
_NOTE, _LOCK, _STAGING = ".fastppl-select.json", ".fastppl-select.lock", ".fastppl-select.writing"


class Mirror:
    """Writes only into an empty folder, or one that the same `choice` from the same run has begun."""

    def __init__(self, run: Run, folder: Path, choice: dict[str, Any]) -> None:
        self._run, self._folder = run, folder
        scores = [
            run.settings,
            run.parts.ledger.totals.nll,
            {x: each.sample for x, each in run.manifest.inputs.items()},
        ]
        self._note = json.dumps(choice | {"run": hashlib.sha256(json.dumps(scores).encode()).hexdigest()})
        self._refuse_foreign()
        self._inputs = {name: run.sources.open(name) for name in run.manifest.inputs}
        # Files added from beside the run's root have names that begin with "../".
        depth = max(name.count("../") for name in self._inputs)
        anchor = next((each for name, each in self._inputs.items() if not name.startswith("../")), None)
        root = (
            anchor.location.replace("\\", "/").removesuffix(anchor.name).strip("/").split("/")
            if anchor
            else []
        )
        above = "/".join((["_"] * depth + root)[len(root) :] if depth else [])
        self._paths = {
            name: folder / posixpath.normpath(posixpath.join(above, name)) for name in self._inputs
        }
        if outside := [
            name for name, path in self._paths.items() if not path.resolve().is_relative_to(folder.resolve())
        ]:
            raise OutputError(f"The copy of {outside[0]} would lie outside {folder}.")

    def write(self, kept: Iterator[tuple[str, NDArray[np.int64]]]) -> int:
        """`kept` gives files and rows, in order. Returns the number of files in the folder."""
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._folder / _LOCK, timeout=0):
                self._refuse_foreign()
                (self._folder / _STAGING).write_text(self._note)
                publish(self._folder / _STAGING, self._folder / _NOTE)
                rest = dict(self._inputs)
                for name, pieces in groupby(kept, lambda each: each[0]):
                    self._copy(rest.pop(name), (rows for _, rows in pieces))
                for source in rest.values():
                    if source.format != "text" or self._run.sources.reading.split != "file":
                        self._copy(source, iter(()))
        except Timeout:
            raise OutputError(f"Another fastppl is writing to {self._folder}.") from None
        return sum(path.exists() for path in self._paths.values())

    def _refuse_foreign(self) -> None:
        folder = self._folder
        if (folder / _NOTE).is_file():
            if (folder / _NOTE).read_text() != self._note:
                raise OutputError(f"{folder} holds another selection. Name a new or empty folder.")
        elif folder.exists() and (
            not folder.is_dir() or any(x.name not in (_LOCK, _STAGING) for x in folder.iterdir())
        ):
            raise OutputError(f"{folder} exists and is not empty. Name a new or empty folder.")

    def _copy(self, source: Input, pieces: Iterator[NDArray[np.int64]]) -> None:
        if (path := self._paths[source.name]).exists():
            return
        self._run.sources.verify(source)
        wanted, seen = np.zeros(self._run.parts.ledger.rows[source.name], bool), 0
        for rows in pieces:
            wanted[rows] = True
        changed = InputError(f"{source.location} has changed since it was scored.")

        def keep(count: int) -> NDArray[np.bool_]:
            nonlocal seen
            if (seen := seen + count) > len(wanted):
                raise changed
            return wanted[seen - count : seen]

        with (staging := self._folder / _STAGING).open("wb") as out:
            copy_records(source, self._run.sources.reading, keep, out)
        if seen != len(wanted):
            raise changed
        path.parent.mkdir(parents=True, exist_ok=True)
        publish(staging, path)
