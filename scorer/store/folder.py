"""The run folder, which any number of shards share through file locks alone."""

import errno
import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from filelock import BaseFileLock, Timeout

from ..errors import InputError, OutputError
from .atomic import write_atomically
from .claims import CLAIM_PREFIX, Claim, ProgressNote, file_lock, is_locked
from .manifest import RunManifest
from .part_writer import PartWriter
from .parts import Parts

# This file marks a folder that `select` has begun to write. It is hidden, so that it is not taken for data.
SELECTION_NOTE = ".fastppl-select.json"

_MANIFEST = "_run.json"
_LOCK = "_lock"
_PROBE_SECONDS = 60  # `status` holds a lock for an instant, but its process may be paused just then.

log = logging.getLogger("fastppl")


def is_run_folder(folder: Path) -> bool:
    """Tells whether a run has been set up in this folder."""
    return (folder / _MANIFEST).is_file()


def is_selection(folder: Path) -> bool:
    """Tells whether this is the top folder of a selection, finished or not."""
    return (folder / SELECTION_NOTE).is_file()


class RunFolder:
    """A run folder that is open for writing. It is made if it does not exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._claim: Claim | None = None
        self._claim_lock: BaseFileLock | None = None
        self._staging = path
        self._staging_lock = threading.Lock()  # Parts and the manifest are written by different threads.
        self.refuse_foreign(path)
        path.mkdir(parents=True, exist_ok=True)

    @staticmethod
    def refuse_foreign(path: Path) -> None:
        """Raises OutputError if the path holds anything but a run or an empty folder."""
        if path.exists() and not _is_unused(path) and not is_run_folder(path):
            raise OutputError(f"{path} exists and is not a run folder. Name a new or empty folder.")

    @contextmanager
    def exclusive(self) -> Iterator[RunManifest | None]:
        """Locks the folder and gives its manifest. So the first shard sets the run up, and others find it."""
        lock = file_lock(self.path / _LOCK)
        if not self._acquire(lock, 10):
            log.info("Waiting for another fastppl that is setting up %s.", self.path)
            self._acquire(lock, -1)
        try:
            yield self.manifest()
        finally:
            lock.release()

    def manifest(self) -> RunManifest | None:
        """Reads the manifest, or returns None if the run has not been set up."""
        return RunManifest.read(self.path / _MANIFEST) if is_run_folder(self.path) else None

    def claim(self, index: int, count: int, limit: int | None) -> None:
        """Takes a shard until `close` or the process's end. Call it while `exclusive`.

        Shards of another count or limit divide the rows otherwise, so none of those may be running.
        """
        claim = Claim(index, count, limit)
        mine = claim.lock_file(self.path)
        division = mine.name.removeprefix(f"{CLAIM_PREFIX}{index}")
        for path in self.path.glob(f"{CLAIM_PREFIX}*.lock"):
            if not path.name.endswith(division):
                self._clear(path)
        self._claim_lock = self._take(mine)
        self._claim = claim
        self._staging = mine.with_suffix(".writing")

    def drop(self, files: Collection[str]) -> None:
        """Removes all rows of these inputs. Call it while `exclusive`, after `claim`."""
        for path in self.path.glob(f"{CLAIM_PREFIX}*.lock"):
            if path.stem != self._staging.stem:
                self._take(path).release()
        self.parts().drop(files, self._write)

    def write_manifest(self, manifest: RunManifest) -> None:
        """Replaces the manifest. Call it while `exclusive`, after `claim`."""
        self._write(_MANIFEST, manifest.to_json())

    def parts(self) -> Parts:
        """Reads the footers of the parts that are in the folder now."""
        return Parts(self.path)

    def writer(self, schema: pa.Schema, parts: Parts) -> PartWriter:
        """Starts a writer whose parts are numbered after these."""
        shard = self._claim.name if self._claim and self._claim.shards > 1 else None
        return PartWriter(schema, len(parts), self._write, shard)

    def note_progress(self, note: ProgressNote) -> None:
        """Leaves a note for `status`, which stands until the next or until `close`. It never fails."""
        if self._claim:
            note.write(self._claim.lock_file(self.path))

    def close(self) -> None:
        """Lets go of the shard."""
        if self._claim and self._claim_lock:
            ProgressNote.erase(self._claim.lock_file(self.path))
            self._claim_lock.release()
            self._claim = None

    def _take(self, claim: Path) -> BaseFileLock:
        """Locks a shard's claim, or raises OutputError if that shard is running."""
        lock = file_lock(claim)
        if not self._acquire(lock, 0 if is_locked(claim) else _PROBE_SECONDS):
            shard = claim.stem.removeprefix("_").replace("-of-", "/").replace("-", " ")
            role = "" if shard == "shard 0/1" else f", as {shard}"
            raise OutputError(
                f"Another fastppl is writing to {self.path}{role}. Wait for it, or name another folder."
            )
        ProgressNote.erase(claim)
        claim.with_suffix(".writing").unlink(missing_ok=True)
        return lock

    def _clear(self, claim: Path) -> None:
        self._take(claim).release()
        claim.unlink(missing_ok=True)

    def _acquire(self, lock: BaseFileLock, seconds: float) -> bool:
        try:
            lock.acquire(seconds)
        except Timeout:
            return False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise OutputError(
                f"The file system of {self.path} has no locks (flock). Name a folder on one that has."
            ) from None
        return True

    def _write(self, name: str, content: bytes) -> None:
        with self._staging_lock:
            try:
                write_atomically(self.path / name, content, self._staging)
            except OSError as error:
                raise OutputError(
                    f"Could not write to {self.path}: {error.strerror or error}. "
                    "The rows saved there are whole, and the same command will go on from them."
                ) from None


def _is_unused(folder: Path) -> bool:
    return folder.is_dir() and all(
        path.name == _LOCK or path.name.startswith(CLAIM_PREFIX) for path in folder.iterdir()
    )


def read_run(path: Path) -> tuple[RunManifest, Parts]:
    """Opens a run for reading. It takes no lock and writes nothing, so the run may still be going."""
    if not is_run_folder(path):
        if _is_unused(path) and any(path.iterdir()):
            raise InputError(f"{path} holds no rows yet: its run is starting, or stopped before it scored.")
        raise InputError(f"{path} is not a run folder. `fastppl score ... -o FOLDER` makes one.")
    parts = Parts(path)  # First, so that the manifest knows every input that they hold.
    return RunManifest.read(path / _MANIFEST), parts
