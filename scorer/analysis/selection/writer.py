"""Writes a selection: a folder with a copy of each input file, cut down to the records that are kept."""

import hashlib
import json
import os
import posixpath
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from io import BufferedWriter
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ...corpus.copying import copy_records, require_room_for_scores
from ...corpus.copying.copies import DROPPED, AddedScores, Copies, Targets
from ...corpus.documents import document_schema
from ...corpus.inputs.input import Input
from ...corpus.inputs.listing import local_stamp
from ...corpus.inputs.urls import is_url
from ...errors import InputError, OutputError
from ...options import ReadingOptions
from ...store.atomic import publish, write_atomically
from ...store.folder import SELECTION_NOTE, is_selection
from ..run import Run
from ..run_inputs import changed_input_error

# Given an input's name, this returns the bucket of each of its records, and any scores that they gain.
Choices = Callable[[str], tuple[Targets, AddedScores | None]]

# These files are hidden, so that they are not taken for data.
_LOCK = ".fastppl-select.lock"
_STAGING = ".fastppl-select.writing"  # Unfinished copies have a number after this.

_BUFFER_BYTES = 1 << 18  # Some formats are written a record at a time.
_SYNC_THREADS = 8
_MAX_WAITING = 64  # So many finished copies may wait for the disk.

# fastppl 0.1.0 knew a run by these settings too, in this order.
_FIRST_NOTE_SETTINGS = """model revision model_fingerprint tokenizer_fingerprint precision quantization device
protocol window stride start_token per_token signals text_column keep_columns encoding delimiter quoting
column_names split max_bytes context sample seed limit joined"""


class SelectionWriter:
    """Writes only into an empty folder, or one that the same `criteria` on the same run have begun.

    Each of `buckets` is a subfolder with copies of its own. The bucket "" is the folder itself.
    """

    def __init__(self, run: Run, folder: Path, buckets: Sequence[str], criteria: dict[str, Any]) -> None:
        self._run = run
        self._folder = folder
        self._buckets = buckets
        first_settings = {name: run.settings.get(name) for name in _FIRST_NOTE_SETTINGS.split()}
        fingerprints = run_fingerprint(run), run_fingerprint(run, first_settings)
        self._notes = [json.dumps(criteria | {"run": fingerprint}).encode() for fingerprint in fingerprints]
        self._refuse_foreign()
        self._sources = {name: run.inputs.open(name) for name in run.manifest.inputs}
        self._paths = [_copy_paths(self._sources, folder, bucket) for bucket in buckets]
        self._reading = ReadingOptions.from_keywords(run.settings)
        self._schema = document_schema(run.manifest.kept)

    def require_room(self, names: Sequence[str]) -> None:
        """Raises InputError if the records of any input cannot gain scores of these names."""
        for source in self._sources.values():
            require_room_for_scores(source, self._run.inputs.reading_of(source), names)

    def write(self, choices: Choices) -> int:
        """Writes the copies that are missing, and returns the number of all that are there."""
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._folder / _LOCK, timeout=0):
                self._refuse_foreign()
                if not is_selection(self._folder):
                    write_atomically(self._folder / SELECTION_NOTE, self._notes[0], self._folder / _STAGING)
                for bucket in self._buckets:
                    (self._folder / bucket).mkdir(exist_ok=True)
                self._copy_missing_files(choices)
        except Timeout:
            raise OutputError(f"Another fastppl is writing to {self._folder}.") from None
        return sum(path.exists() for paths in self._paths for path in paths.values())

    def _refuse_foreign(self) -> None:
        folder = self._folder
        if is_selection(folder):
            if (folder / SELECTION_NOTE).read_bytes() not in self._notes:
                raise OutputError(f"{folder} holds another selection. Name a new or empty folder.")
        elif folder.exists() and (
            not folder.is_dir() or any(path.name not in (_LOCK, _STAGING) for path in folder.iterdir())
        ):
            raise OutputError(f"{folder} exists and is not empty. Name a new or empty folder.")

    def _copy_missing_files(self, choices: Choices) -> None:
        """Other threads sync and rename the copies, since each small file would wait for the disk."""
        numbers = range(_MAX_WAITING + len(self._buckets))
        staging_paths = cycle(self._folder / f"{_STAGING}-{number}" for number in numbers)
        pending: deque[Future[None]] = deque()
        try:
            with ThreadPoolExecutor(_SYNC_THREADS, "fastppl-publish") as executor:
                for name, source in self._sources.items():
                    while len(pending) > _MAX_WAITING:
                        pending.popleft().result()
                    targets, scores = choices(name)
                    staged = {bucket: next(staging_paths) for bucket in self._missing(source, targets)}
                    if staged:
                        self._copy(source, targets, scores, staged)
                    for bucket, staging in staged.items():
                        path = self._paths[bucket][name]
                        path.parent.mkdir(parents=True, exist_ok=True)
                        pending.append(executor.submit(publish, staging, path))
                for future in pending:
                    future.result()
        finally:
            for staging in self._folder.glob(f"{_STAGING}-*"):  # A killed command may have left some too.
                staging.unlink()

    def _missing(self, source: Input, targets: Targets) -> list[int]:
        """Returns the buckets that lack their copy. A file that is one document belongs in one at most."""
        is_one_document = source.format == "text" and self._reading.split == "file"
        return [
            bucket
            for bucket, paths in enumerate(self._paths)
            if (not is_one_document or bucket in targets) and not paths[source.name].exists()
        ]

    def _copy(
        self, source: Input, targets: Targets, scores: AddedScores | None, staged: Mapping[int, Path]
    ) -> None:
        """Writes the copies for some buckets, and raises InputError if the input is not what was scored."""
        # Only the missing buckets have a file. The last of these numbers is for DROPPED itself.
        file_numbers = np.full(len(self._buckets) + 1, DROPPED, np.int8)
        file_numbers[list(staged)] = range(len(staged))
        stamp = self._run.manifest.inputs[source.name].stamp
        is_trusted = stamp is not None and stamp == source.stamp and _is_as_listed(source)
        reading = self._reading
        quoting = self._run.inputs.reading_of(source).quoting
        if quoting != reading.quoting:
            reading = replace(reading, quoting=quoting)
        with ExitStack() as stack:
            raw_files = (path.open("wb", buffering=0) for path in staged.values())
            files = [stack.enter_context(BufferedWriter(raw, _BUFFER_BYTES)) for raw in raw_files]
            copies = Copies(files, file_numbers[targets], scores)
            found = copy_records(source, reading, copies, None if is_trusted else self._schema)
        if is_trusted and not _is_as_listed(source):
            raise InputError(f"{source.location} was touched while it was copied. Run the command again.")
        if found.rows != len(targets):
            raise changed_input_error(source)
        if not is_trusted and not self._run.ledger.matches(
            source.name, found.rows, found.texts, found.labels
        ):
            raise changed_input_error(source)


def run_fingerprint(run: Run, *settings: Mapping[str, Any]) -> str:
    """Returns a hash that tells this run's scores and inputs, and any `settings`, from those of others."""
    fingerprints = {name: stored.fingerprint for name, stored in run.manifest.inputs.items()}
    return hashlib.sha256(json.dumps([*settings, run.ledger.totals.nll, fingerprints]).encode()).hexdigest()


def _is_as_listed(source: Input) -> bool:
    """Tells whether an input still has its stamp. Reading a remote or zipped one fails if it has changed."""
    if source.archive or is_url(source.location):
        return True
    return local_stamp(Path(source.location).stat()) == source.stamp


def _copy_paths(sources: dict[str, Input], folder: Path, bucket: str) -> dict[str, Path]:
    """Returns the path of each input's copy, or raises OutputError if one would lie outside `folder`."""

    @cache
    def is_inside(parent: Path) -> bool:
        return Path(os.path.realpath(parent)).is_relative_to(os.path.realpath(folder))

    root = _root_in_copy(sources.values())
    paths = {name: folder / bucket / posixpath.normpath(posixpath.join(root, name)) for name in sources}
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
