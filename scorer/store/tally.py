"""How much of its rows each shard has saved, as the parts alone show."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from .claims import Claim
from .ledger import ReadResult
from .manifest import RunManifest, stopped_at_limit
from .part_writer import writer_of
from .parts import Parts
from .shards import WHOLE_SPAN, Division, random_sample

Counts = NDArray[np.int64]

_SCAN_ROWS = 1 << 16


class ShardTally:
    """Arrays with an entry for each of `shards`. `text_bytes` has a guess at the text in each input.

    Attributes:
        documents: The rows that are saved, whichever process scored them.
        work: The text that the shard has in all.
        share: The fraction that is saved of what can be scored, or NaN if that is unknown.
        lacks_rows: Whether any row that can be scored is not saved.
        has_damage: Whether the shard has an input that could not be read to its end.
    """

    def __init__(
        self,
        manifest: RunManifest,
        parts: Parts,
        shards: int,
        limit: int | None,
        text_bytes: Mapping[str, float],
    ) -> None:
        self._manifest = manifest
        self._ledger = parts.ledger
        self._shards = shards
        self._limit = limit
        self.documents = np.zeros(shards, np.int64)
        self.work = np.zeros(shards)
        self.lacks_rows = np.zeros(shards, bool)
        self.has_damage = np.zeros(shards, bool)
        saved_by_input = self._saved_rows(parts)
        work_done = np.zeros(shards)
        for name, stored in manifest.inputs.items():
            shares = self._division(name).shares
            has_rows = shares > 0
            done, lacks_rows = self._input_progress(name, shares, saved_by_input[name])
            work = shares * (text_bytes[name] + 1)
            self.documents += saved_by_input.pop(name)
            self.work += work
            work_done += np.where(has_rows, work * done, 0)
            self.lacks_rows |= has_rows & lacks_rows
            if self._ledger.failure(name, stored.size):
                self.has_damage |= has_rows
        self.share = work_done / np.maximum(self.work, np.finfo(float).tiny)
        if limit:
            self._apply_limit(limit)
        elif manifest.settings["joined"] and stopped_at_limit(manifest.settings, self.documents.sum()):
            self.lacks_rows[:] = False
        self.share[~self.lacks_rows] = 1

    def _division(self, name: str) -> Division:
        return Division(name, WHOLE_SPAN if self._limit else self._manifest.inputs[name].span, self._shards)

    def _saved_rows(self, parts: Parts) -> defaultdict[str, Counts]:
        """Counts each input's rows by shard. Only a part from another division has its row numbers read."""
        writers = {Claim(index, self._shards, self._limit).name: index for index in range(self._shards)}
        saved: defaultdict[str, Counts] = defaultdict(lambda: np.zeros(self._shards, np.int64))
        for part in parts:
            writer = writers.get(writer_of(part.path))
            for name, rows in parts.rows_in(part).items():
                if name not in self._manifest.inputs:
                    continue
                owner = self._division(name).only_shard if writer is None else writer
                if owner is None:
                    saved[name] += self._division(name).count(parts.row_numbers(part, name))
                else:
                    saved[name][owner] += rows
        return saved

    def _input_progress(
        self, name: str, shares: NDArray[np.float64], saved: Counts
    ) -> tuple[NDArray[np.float64] | float, NDArray[np.bool_] | bool]:
        """Returns the fraction of its rows of an input that each shard has, and whether it lacks any."""
        stored = self._manifest.inputs[name]
        if self._ledger.is_finished(name, stored.size) or self._ledger.corruption(name):
            return 1.0, False
        read = self._ended_read(name)
        if read:
            wanted = self._first_rows(name, read.sampled_rows)
            return np.where(saved < wanted, saved / np.maximum(wanted, 1), 1), saved < wanted
        position = self._ledger.positions.get(name)
        if position and position.size == stored.size:
            expected = shares * position.sampled_rows / position.share
            return saved / np.maximum(expected, np.maximum(saved, 1)), True
        is_pipe = stored.fingerprint is None
        return np.where((saved > 0) | is_pipe, np.nan, 0), True

    def _ended_read(self, name: str) -> ReadResult | None:
        """Returns the reading that reached an input's end or its damage, unless a later one got further."""
        size = self._manifest.inputs[name].size
        whole = self._ledger.corruption(name) or self._ledger.complete_read(name, size)
        if whole:
            return whole
        broken = max(
            (read for read in self._ledger.read_results.get(name, ()) if read.size == size), default=None
        )
        position = self._ledger.positions.get(name)
        reached = max(self._ledger.rows[name], position.sampled_rows if position else 0)
        return broken if broken and broken.sampled_rows >= reached else None

    def _first_rows(self, name: str, count: int) -> Counts:
        """Returns how many each shard takes of the first `count` rows of an input that are in the sample."""
        division = self._division(name)
        taken = np.zeros(self._shards, np.int64)
        if division.only_shard is not None:
            taken[division.only_shard] = count
            return taken
        settings = self._manifest.settings
        start = 0
        while count:
            rows = np.arange(start, start + _SCAN_ROWS)
            sampled = random_sample(name, rows, settings["sample"], settings["seed"])[:count]
            taken += division.count(sampled)
            count -= len(sampled)
            start += _SCAN_ROWS
        return taken

    def _apply_limit(self, limit: int) -> None:
        """Ends each shard at the limit, if that comes before the end of the inputs."""
        self.share = np.fmax(self.share, self.documents * self._shards / limit).clip(max=1)
        if limit > 2 * self._shards * (int(self.documents.max()) + 10):
            return  # No shard is near its end, and the limit may be far too high to count up to.
        wanted = np.zeros(self._shards, np.int64)
        for name in self._manifest.inputs:
            left = limit - int(wanted.sum())
            if not left:
                break
            read = self._ended_read(name)
            wanted += self._first_rows(name, min(read.sampled_rows, left) if read else left)
        self.lacks_rows &= self.documents < wanted
