"""Saves a running shard's rows as parts."""

import os
import queue
import threading
import time
from collections.abc import Callable

import pyarrow as pa

from .ledger import CHECKSUM_COLUMNS, Ledger
from .part_file import encode_part

SAVE_SECONDS = 10.0
PART_SAVES, PART_BYTES = 128, 16 << 20


class PartWriter:
    """Saves what it is given within SAVE_SECONDS, on a thread that no signal interrupts.

    A save writes the newest part anew with one more row group, until that is full. So saves are frequent and
    files few. The earlier groups keep their bytes, and a reader with the old footer still finds them.
    """

    def __init__(self, schema: pa.Schema, number: int, write: Callable[[str, bytes], None]) -> None:
        self._schema, self._number, self._write = schema, number, write
        self._token = os.urandom(6).hex()  # Shards choose names without knowing of each other.
        self._groups: list[pa.Table] = []
        self._ledger = Ledger()
        self._queue: queue.Queue[pa.Table | Ledger | None] = queue.Queue(256)
        self._error: Exception | None = None
        self._ended = threading.Event()
        if not number:  # So that the folder opens as a table from the start.
            self._save([])
        threading.Thread(target=self._run, name="fastppl-writer", daemon=True).start()

    def add(self, item: pa.Table | Ledger) -> None:
        """Takes scores, or news of the inputs."""
        self._queue.put(item)
        if self._error:
            raise self._error

    def close(self) -> None:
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
        held: list[pa.Table] = []
        size, due, ending = 0, None, False
        while not ending:
            try:
                item = self._queue.get(timeout=due and max(due - time.monotonic(), 0))
            except queue.Empty:
                pass
            else:
                if ending := item is None:
                    pass
                elif isinstance(item, Ledger):
                    self._ledger.add(item)
                else:
                    held.append(item)
                    size += item.nbytes
                due = due or (None if ending else time.monotonic() + SAVE_SECONDS)
            if due and (ending or size >= PART_BYTES or time.monotonic() >= due):
                try:
                    if not self._error:
                        self._save(held)
                except Exception as error:
                    self._error = error
                held, size, due = [], 0, None
        self._ended.set()

    def _save(self, held: list[pa.Table]) -> None:
        if held:
            group = pa.concat_tables(held).sort_by([("file", "ascending"), ("row", "ascending")])
            self._groups.append(group.drop_columns(CHECKSUM_COLUMNS))
            self._ledger.add(Ledger.of(group))
        content = encode_part(self._schema, self._groups, self._ledger)
        self._write(f"part-{self._number:06d}-{self._token}.parquet", content)
        if len(self._groups) >= PART_SAVES or sum(each.nbytes for each in self._groups) >= PART_BYTES:
            self._number, self._groups, self._ledger = self._number + 1, [], Ledger()
