"""The Parquet parts of a run folder."""

import os
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..errors import OutputError
from .ledger import MARK, Ledger

SAVE_SECONDS = 10.0
PART_SAVES, PART_BYTES = 128, 16 << 20

_NAME = "part-" + "[0-9]" * 6 + "*-" + "[0-9a-f]" * 12 + ".parquet"
_KEY = b"fastppl"


class Parts:
    """The parts that are in `folder` now, as their footers describe them."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob(_NAME))
        self.ledger = Ledger()
        self._holding: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self.paths:
            try:
                with path.open("rb") as opened:
                    ledger = Ledger.from_json(pq.read_metadata(opened).metadata[_KEY])
            except (ValueError, KeyError, TypeError):
                raise _damaged(path) from None
            self.ledger.add(ledger)
            for file in ledger.rows:
                self._holding[file].append(path)

    def holding(self, file: str) -> list[Path]:
        return self._holding.get(file, [])

    def saved(self, file: str) -> NDArray[np.uint8]:
        """A bit for each row of `file`, set if it is saved. This reads the rows' numbers and no scores."""
        bits, count = np.zeros(0, np.uint8), 0
        for path in self.holding(file):
            try:
                with path.open("rb") as opened:
                    table = pq.ParquetFile(opened).read(["file", "row"], use_threads=False)
            except (ValueError, OSError):
                raise _damaged(path) from None
            rows = table["row"].filter(pc.equal(table["file"], file)).to_numpy()
            if (size := int(rows.max()) // 8 + 1) > len(bits):
                bits = np.pad(bits, (0, max(size - len(bits), len(bits))))
            np.bitwise_or.at(bits, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
            count += len(rows)
        if np.bitwise_count(bits).sum() != count:
            raise OutputError(f"Two parts in {path.parent} hold the same rows of {file}. Remove the copy.")
        return bits


def _damaged(path: Path) -> OutputError:
    return OutputError(f"{path} is damaged. Move it away, and its rows will be scored again.")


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
            self._groups.append(group.drop_columns(MARK))
            self._ledger.add(Ledger.of(group))
        content = pa.BufferOutputStream()
        with pq.ParquetWriter(content, self._schema, compression="zstd") as writer:
            for group in self._groups:
                writer.write_table(group)
            writer.add_key_value_metadata({_KEY: self._ledger.to_json()})
        self._write(f"part-{self._number:06d}-{self._token}.parquet", content.getvalue().to_pybytes())
        if len(self._groups) >= PART_SAVES or sum(each.nbytes for each in self._groups) >= PART_BYTES:
            self._number, self._groups, self._ledger = self._number + 1, [], Ledger()
