"""Saves a running shard's rows as parts."""

import os
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from ..arrow_utils import TableBuffer
from .ledger import CHECKSUM_COLUMNS, Ledger
from .part_file import encode_part

SAVE_SECONDS = 10.0
PART_SAVES = 128  # A part is full after this many saves, or at PART_BYTES of rows.
PART_BYTES = 16 << 20


def writer_of(part: Path) -> str:
    """Returns the `Claim.name` of the shard that wrote a part, or "" if the part's name has none."""
    return "-".join(part.stem.split("-")[2:-1])


class PartWriter:
    """Saves what it is given within SAVE_SECONDS, on a thread that no signal interrupts.

    A save writes the newest part anew with one more row group, until that is full. So saves are frequent and
    files few. The earlier groups keep their bytes, and a reader with the old footer still finds them.
    `shard` is the `Claim.name` of the shard that all the rows belong to, if the run has several.
    """

    def __init__(
        self, schema: pa.Schema, number: int, write: Callable[[str, bytes], None], shard: str | None = None
    ) -> None:
        self._schema = schema
        self._number = number
        self._write = write
        token = os.urandom(6).hex()  # Shards choose names without knowing of each other.
        self._name_end = f"{shard}-{token}" if shard else token
        self._unsaved = TableBuffer(PART_BYTES)
        self._groups: list[pa.Table] = []
        self._ledger = Ledger()
        self._queue: queue.Queue[pa.Table | Ledger | None] = queue.Queue(256)  # None ends the thread.
        self._error: Exception | None = None
        self._ended = threading.Event()
        if not number:  # An empty part lets the folder open as a table from the start.
            self._save([])
        threading.Thread(target=self._run, name="fastppl-writer", daemon=True).start()

    def add(self, item: pa.Table | Ledger) -> None:
        """Takes scores, or a ledger that tells how the reading of an input went."""
        self._queue.put(item)
        if self._error:
            raise self._error

    def close(self) -> None:
        """Saves what is left, and raises the error of any save that failed."""
        if self._ended.is_set():
            return
        try:
            self._queue.put(None)
            self._ended.wait()
        except BaseException:  # A signal must not cut the last save short.
            self._queue.put(None)
            self._ended.wait()
            raise
        if self._error:
            raise self._error

    def _run(self) -> None:
        item = self._queue.get()
        while item is not None:
            is_closing = self._gather(item)
            rows = self._unsaved.drain()
            try:
                if not self._error:
                    self._save(rows)
            except Exception as error:
                self._error = error
            item = None if is_closing else self._queue.get()
        self._ended.set()

    def _gather(self, item: pa.Table | Ledger | None) -> bool:
        """Takes `item` and those after it, until a save is due. Tells whether the writer is being closed."""
        due = time.monotonic() + SAVE_SECONDS
        while item is not None:
            if isinstance(item, Ledger):
                self._ledger.add(item)
            elif self._unsaved.add(item):
                return False
            seconds_left = due - time.monotonic()
            if seconds_left <= 0:
                return False
            try:
                item = self._queue.get(timeout=seconds_left)
            except queue.Empty:
                return False
        return True

    def _save(self, tables: list[pa.Table]) -> None:
        for table in tables:
            group = table.sort_by([("file", "ascending"), ("row", "ascending")])
            self._groups.append(group.drop_columns(CHECKSUM_COLUMNS))
            self._ledger.add(Ledger.from_scores(group))
        content = encode_part(self._schema, self._groups, self._ledger)
        self._write(f"part-{self._number:06d}-{self._name_end}.parquet", content)
        if len(self._groups) >= PART_SAVES or sum(group.nbytes for group in self._groups) >= PART_BYTES:
            self._number += 1
            self._groups = []
            self._ledger = Ledger()
