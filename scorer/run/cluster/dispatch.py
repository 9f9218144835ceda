"""Deals documents to Ray actors, so that each is scored once whichever workers are lost."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import ray
from ray.exceptions import RayError, RayTaskError

from ...engine import ModelError, Scorer, split_into_pools
from ...errors import ClusterError
from .fleet import Actor, Fleet

MAX_ATTEMPTS = 4
PATIENCE_SECONDS = 900  # With no worker at all.

_TASKS_PER_ACTOR = 2  # One runs, and the next is already there.
_HELD_PER_ACTOR = 8  # Finished tasks that may wait for an earlier one.
_MUSTER_SECONDS = 3

log = logging.getLogger("fastppl")


@dataclass
class _Task:
    number: int
    documents: pa.Table
    attempts: int = 0


class Dispatcher:
    def __init__(
        self, scorer: Scorer, threads: int | None, documents: Iterable[pa.RecordBatch], ordered: bool
    ) -> None:
        self._fleet, self._ordered = Fleet(scorer, threads), ordered
        self._shares = split_into_pools(documents, scorer.pool_bytes)  # Each is one thread's.
        self._next_share = next(self._shares, None)
        self._numbers = count()
        self._again: deque[_Task] = deque()
        self._running: dict[Any, tuple[Actor, _Task]] = {}
        self._held: dict[int, pa.Table] = {}
        self._due = 0
        self._mustered, self._staffed, self._warned = float("-inf"), time.monotonic(), False

    def run(self, on_batch: Callable[[int, float], None]) -> Generator[pa.Table, None, None]:
        try:
            while self._next_share is not None or self._again or self._running:
                self._muster()
                self._deal()
                if self._running and not self._due:
                    on_batch(0, 0.0)
                self._collect(on_batch)
                yield from self._in_turn()
        except RayError as error:
            raise ClusterError(f"The Ray cluster failed: {_gist(error)}") from None
        finally:
            self._fleet.close()

    def _muster(self) -> None:
        now = time.monotonic()
        if now - self._mustered >= _MUSTER_SECONDS:
            self._mustered = now
            for actor in self._fleet.muster():
                self._lose(actor, "Its node is gone.")
        if any(each.loading is None for each in self._fleet.actors):
            self._staffed, self._warned = now, False
        elif now - self._staffed > PATIENCE_SECONDS:
            raise ClusterError(f"No Ray worker could start in {PATIENCE_SECONDS // 60} minutes.")
        elif now - self._staffed > 30 and not self._warned:
            log.info("Waiting for a Ray worker. If other jobs hold some of each node's CPUs, pass --threads.")
            self._warned = True

    def _deal(self) -> None:
        busy = Counter(actor for actor, _ in self._running.values())
        for depth in range(_TASKS_PER_ACTOR):
            for actor in self._fleet.actors:
                if actor.loading is None and busy[actor] == depth and (task := self._task(actor.threads)):
                    self._running[actor.handle.score.remote(task.documents)] = actor, task
                    busy[actor] += 1

    def _task(self, threads: int) -> _Task | None:
        if self._again:
            return self._again.popleft()
        if self._next_share is None or len(self._held) >= _HELD_PER_ACTOR * len(self._fleet.actors):
            return None
        documents = pa.concat_tables(chain([self._next_share], islice(self._shares, threads - 1)))
        self._next_share = next(self._shares, None)
        return _Task(next(self._numbers), documents)

    def _collect(self, on_batch: Callable[[int, float], None]) -> None:
        loading = {each.loading: each for each in self._fleet.actors if each.loading is not None}
        if not (calls := [*self._running, *loading]):
            time.sleep(0.5)
            return
        for call in ray.wait(calls, timeout=0.5)[0]:
            actor = loading.get(call) or self._running[call][0]
            try:
                result = ray.get(call)
            except RayTaskError as error:
                kind = ModelError if isinstance(error.cause, ModelError) else ClusterError
                raise kind(f"On a Ray worker: {error.cause}") from None
            except RayError as error:
                self._lose(actor, _gist(error))
                continue
            if call in loading:
                self._fleet.loaded(actor, result)
                continue
            _, task = self._running.pop(call)
            self._held[task.number] = result
            self._fleet.succeeded(actor)
            size = pc.sum(pc.binary_length(task.documents["text"]), min_count=0).as_py()
            on_batch(pc.sum(result["tokens"]).as_py(), size)

    def _lose(self, actor: Actor, cause: str) -> None:
        """Forgets the actor's calls, so an answer that still comes from it is never seen."""
        self._fleet.drop(actor, cause)
        calls = [call for call, (owner, _) in self._running.items() if owner is actor]
        tasks = [self._running.pop(call)[1] for call in calls]
        self._again += tasks
        for task in tasks[:1]:  # The others had not begun.
            task.attempts += 1
            if task.attempts >= MAX_ATTEMPTS:
                first = task.documents.select(["file", "row"])[:1].to_pylist()[0]
                raise ClusterError(
                    f"{MAX_ATTEMPTS} workers died on the rows from {first['file']} row {first['row']}. "
                    f"If they lack memory, lower --threads or --window, or pass --max-bytes. {cause}"
                )

    def _in_turn(self) -> Iterator[pa.Table]:
        while self._held and (not self._ordered or self._due in self._held):
            yield self._held.pop(min(self._held))
            self._due += 1


def _gist(error: Exception) -> str:
    lines = [line.strip() for line in str(error).strip().splitlines()] or [type(error).__name__]
    return " ".join(dict.fromkeys([lines[0], lines[-1]]))[:400]
