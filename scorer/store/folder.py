"""The run folder, which any number of shards share through file locks alone."""

import errno
import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from filelock import BaseFileLock, FileLock, Timeout

from ..errors import InputError, OutputError
from .atomic import publish
from .manifest import RunManifest
from .part_writer import PartWriter
from .parts import Parts

_MANIFEST = "_run.json"
_LOCK = "_lock"
_CLAIM = "_shard-"

log = logging.getLogger("fastppl")


def is_run_folder(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._claim: BaseFileLock | None = None
        self._staging = path
        self._staging_lock = threading.Lock()  # Parts and the manifest are written by different threads.
        self.refuse_foreign(path)
        path.mkdir(parents=True, exist_ok=True)

    @staticmethod
    def refuse_foreign(path: Path) -> None:
        if path.exists() and not _is_unused(path) and not is_run_folder(path):
            raise OutputError(f"{path} exists and is not a run folder. Name a new or empty folder.")

    @contextmanager
    def exclusive(self) -> Iterator[RunManifest | None]:
        """Shards start one at a time: the first sets the run up, and the others find its manifest."""
        lock = _lock(self.path / _LOCK)
        if not self._acquire(lock, 10):
            log.info("Waiting for another fastppl that is setting up %s.", self.path)
            self._acquire(lock, -1)
        try:
            yield self.manifest()
        finally:
            lock.release()

    def manifest(self) -> RunManifest | None:
        return RunManifest.read(self.path / _MANIFEST) if is_run_folder(self.path) else None

    def claim(self, index: int, count: int, limit: int | None) -> None:
        """Takes a shard until `close` or the process's end. Call it while `exclusive`.

        Shards of another count or limit divide the rows otherwise, so none of those may be running.
        """
        division = f"-of-{count}{f'-limit-{limit}' if limit else ''}.lock"
        mine = self.path / f"{_CLAIM}{index}{division}"
        others = [path for path in self.path.glob(f"{_CLAIM}*.lock") if not path.name.endswith(division)]
        for path in others:
            self._clear(path)
        self._claim = self._take(mine)
        self._staging = mine.with_suffix(".writing")

    def drop(self, files: Collection[str]) -> None:
        """Removes all rows of these inputs. Call it while `exclusive`, after `claim`."""
        for path in self.path.glob(f"{_CLAIM}*.lock"):
            if path.stem != self._staging.stem:
                self._clear(path)
        self.parts().drop(files, self._write)

    def write_manifest(self, manifest: RunManifest) -> None:
        """Call it while `exclusive`, after `claim`."""
        self._write(_MANIFEST, manifest.to_json())

    def parts(self) -> Parts:
        return Parts(self.path)

    def writer(self, schema: pa.Schema, parts: Parts) -> PartWriter:
        return PartWriter(schema, len(parts), self._write)

    def close(self) -> None:
        if self._claim:
            self._claim.release()

    def _take(self, claim: Path) -> BaseFileLock:
        """Locks a shard's claim, or raises OutputError if that shard is running."""
        if not self._acquire(lock := _lock(claim), 0):
            shard = claim.stem.removeprefix("_").replace("-of-", "/").replace("-", " ")
            role = "" if shard == "shard 0/1" else f", as {shard}"
            raise OutputError(
                f"Another fastppl is writing to {self.path}{role}. Wait for it, or name another folder."
            )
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
                self._staging.write_bytes(content)
                publish(self._staging, self.path / name)
            except OSError as error:
                with suppress(OSError):
                    self._staging.unlink()
                raise OutputError(
                    f"Could not write to {self.path}: {error.strerror or error}. "
                    "The rows saved there are whole, and the same command will go on from them."
                ) from None


def _lock(path: Path) -> BaseFileLock:
    # A soft lock is a file's mere presence, which would outlive a killed process.
    return FileLock(path, fallback_to_soft=False, thread_local=False)


def _is_unused(folder: Path) -> bool:
    return folder.is_dir() and all(
        path.name == _LOCK or path.name.startswith(_CLAIM) for path in folder.iterdir()
    )


def read_run(path: Path) -> tuple[RunManifest, Parts]:
    """Takes no lock and writes nothing, so the run may still be going."""
    if not is_run_folder(path):
        if (path / _LOCK).exists() and _is_unused(path):
            raise InputError(f"{path} holds no rows yet: its run is starting, or stopped before it scored.")
        raise InputError(f"{path} is not a run folder. `fastppl score ... -o FOLDER` makes one.")
    parts = Parts(path)  # First, so that the manifest knows every input that they hold.
    return RunManifest.read(path / _MANIFEST), parts
