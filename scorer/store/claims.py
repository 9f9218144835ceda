"""Which shards of a run are at work, as their lock files show to anyone who can read the folder."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self

from filelock import BaseFileLock, FileLock

if sys.platform != "win32":
    import fcntl

CLAIM_PREFIX = "_shard-"

_CLAIM_FILE = re.compile(r"_shard-([0-9]+)-of-([0-9]+)(?:-limit-([0-9]+))?\.(lock|starting)")
_NOTE_OFFSET = 1  # A lock on Windows covers the file's first byte, which no one else may then touch.
_NOTE_BYTES = 128


class Claim(NamedTuple):
    """One of a run's shards. Shards of another count or limit divide the rows otherwise."""

    shard: int
    shards: int
    limit: int | None

    @property
    def name(self) -> str:
        """The shard as the names of its files spell it."""
        return f"shard-{self.shard}-of-{self.shards}" + (f"-limit-{self.limit}" if self.limit else "")

    def lock_file(self, folder: Path) -> Path:
        """Returns the file that the shard locks while it runs, and that holds its `ProgressNote`."""
        return folder / f"_{self.name}.lock"

    def starting_file(self, folder: Path) -> Path:
        """Returns the file that the shard locks until it is ready to score."""
        return folder / f"_{self.name}.starting"


class ProgressNote(NamedTuple):
    """What only a running shard knows. It has no time of day, because machines' clocks differ."""

    share: float  # This includes the work that is not saved yet.
    seconds_left: float | None
    inputs: int  # The share is of this many inputs, and another shard may have added more.

    def write(self, lock_file: Path) -> None:
        """Puts the note in place of the last one. A run goes on without it if that fails."""
        with suppress(OSError), lock_file.open("r+b") as file:
            file.seek(_NOTE_OFFSET)
            file.write(json.dumps(self).ljust(_NOTE_BYTES).encode())

    @classmethod
    def read(cls, lock_file: Path) -> Self | None:
        """Returns the note, or None if there is no whole one."""
        with suppress(OSError, ValueError, TypeError), lock_file.open("rb") as file:
            file.seek(_NOTE_OFFSET)
            return cls(*json.loads(file.read(_NOTE_BYTES)))
        return None

    @staticmethod
    def erase(lock_file: Path) -> None:
        """Empties the file, so that no later process is taken to have written the note."""
        with suppress(OSError):
            os.truncate(lock_file, 0)


class Activity:
    """The shards that have come to `folder`, and those that are alive. It writes nothing, and never waits.

    Look at this before the parts. A shard that ends in between then seems to run, and not to have failed.
    """

    def __init__(self, folder: Path) -> None:
        # A shard holds both its locks for a while, so in this order it cannot slip through between them.
        self.announced = _claims(folder, "starting")
        self.starting = {claim for claim in self.announced if is_locked(claim.starting_file(folder))}
        self.claimed = _claims(folder, "lock")
        self.running = {
            claim: ProgressNote.read(claim.lock_file(folder))
            for claim in self.claimed
            if is_locked(claim.lock_file(folder))
        }

    @property
    def latest(self) -> Claim | None:
        """A shard that shows how the run is divided at present, or None if none has left a trace."""
        return next(iter([*self.running, *sorted(self.starting), *self.claimed, *self.announced]), None)


@contextmanager
def announce(folder: Path, claim: Claim) -> Iterator[None]:
    """Shows that a shard is starting, which may take minutes. A start that fails leaves nothing behind.

    It keeps no other process out, and never fails.
    """
    file = claim.starting_file(folder)
    with ExitStack() as stack:
        with suppress(OSError):
            missing = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
            stack.callback(_remove_empty, missing)
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_unlocked, file)
            stack.enter_context(file_lock(file).acquire(0 if is_locked(file) else 1))
        yield


def file_lock(path: Path) -> BaseFileLock:
    """Returns an exclusive lock that ends with its process."""
    # A soft lock is a file's mere presence, which would outlive a killed process.
    return FileLock(path, fallback_to_soft=False, thread_local=False)


def is_locked(path: Path) -> bool:
    """Tells whether a process holds a `file_lock` on this file.

    It needs no right to write, as filelock would. It takes a shared lock for an instant, so those who ask do
    not see each other.
    """
    try:
        with path.open("rb", buffering=0) as file:
            if sys.platform == "win32":
                file.read(1)
            else:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, PermissionError if sys.platform == "win32" else BlockingIOError)
    return False


def _claims(folder: Path, suffix: str) -> list[Claim]:
    matches = filter(None, map(_CLAIM_FILE.fullmatch, sorted(path.name for path in folder.glob("_*"))))
    return [
        Claim(int(match[1]), int(match[2]), int(match[3]) if match[3] else None)
        for match in matches
        if match[4] == suffix and int(match[1]) < int(match[2])
    ]


def _remove_unlocked(file: Path) -> None:
    with suppress(OSError):
        if not is_locked(file):
            file.unlink()


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
