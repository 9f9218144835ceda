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

from ...engine.pools import split_into_pools
from ...engine.scorer import Scorer
from ...errors import ClusterError, cause_of
from ...exporter import ModelError
from .fleet import Actor, Fleet

MAX_ATTEMPTS = 4
PATIENCE_SECONDS = 900  # The job ends after this long with no worker at all.

_TASKS_PER_ACTOR = 2  # One runs, and the next is already there.
_FINISHED_PER_ACTOR = 8  # This many finished tasks may wait for an earlier one.
_NODE_CHECK_SECONDS = 3

log = logging.getLogger("fastppl")


@dataclass
class _Task:
    number: int
    documents: pa.Table
    attempts: int = 0


class Dispatcher:
    """Holds the queue of tasks, and hands those of a lost actor to another."""

    def __init__(
        self, scorer: Scorer, threads: int | None, documents: Iterable[pa.RecordBatch], ordered: bool
    ) -> None:
        self._fleet = Fleet(scorer, threads)
        self._ordered = ordered
        self._pools = split_into_pools(documents, scorer.pool_bytes)  # A task has one for each thread.
        self._next_pool = next(self._pools, None)
        self._numbers = count()
        self._retries: deque[_Task] = deque()
        self._running: dict[Any, tuple[Actor, _Task]] = {}
        self._finished: dict[int, pa.Table] = {}
        self._tasks_yielded = 0
        self._nodes_checked_at = float("-inf")
        self._had_worker_at = time.monotonic()
        self._has_warned = False

    def run(self, on_batch: Callable[[int, float], None]) -> Generator[pa.Table, None, None]:
        """Yields the scores of each task. `on_batch` hears of its tokens and its bytes of text."""
        try:
            while self._next_pool is not None or self._retries or self._running:
                self._check_nodes()
                self._send_tasks()
                if self._running and not self._tasks_yielded:
                    on_batch(0, 0.0)
                self._collect(on_batch)
                yield from self._ready_scores()
        except RayError as error:
            raise ClusterError(f"The Ray cluster failed: {cause_of(error)}") from None
        except SystemError as error:
            # Ray runs signal handlers while it waits, and this is what it makes of one that raises.
            raise error.__cause__ or error from None
        finally:
            self._fleet.close()

    def _check_nodes(self) -> None:
        now = time.monotonic()
        if now - self._nodes_checked_at >= _NODE_CHECK_SECONDS:
            self._nodes_checked_at = now
            for actor in self._fleet.start_missing_actors():
                self._lose(actor, "Its node is gone.")
        if any(actor.loading is None for actor in self._fleet.actors):
            self._had_worker_at = now
            self._has_warned = False
        elif now - self._had_worker_at > PATIENCE_SECONDS:
            raise ClusterError(f"No Ray worker could start in {PATIENCE_SECONDS // 60} minutes.")
        elif now - self._had_worker_at > 30 and not self._has_warned:
            log.info("Waiting for a Ray worker. If other jobs hold some of each node's CPUs, pass --threads.")
            self._has_warned = True

    def _send_tasks(self) -> None:
        busy = Counter(actor for actor, _ in self._running.values())
        for depth in range(_TASKS_PER_ACTOR):
            for actor in self._fleet.actors:
                is_free = actor.loading is None and busy[actor] == depth
                task = self._next_task(actor.threads) if is_free else None
                if task:
                    self._running[actor.handle.score.remote(task.documents)] = actor, task
                    busy[actor] += 1

    def _next_task(self, threads: int) -> _Task | None:
        if self._retries:
            return self._retries.popleft()
        if self._next_pool is None or len(self._finished) >= _FINISHED_PER_ACTOR * len(self._fleet.actors):
            return None
        documents = pa.concat_tables(chain([self._next_pool], islice(self._pools, threads - 1)))
        self._next_pool = next(self._pools, None)
        return _Task(next(self._numbers), documents)

    def _collect(self, on_batch: Callable[[int, float], None]) -> None:
        loading = {actor.loading: actor for actor in self._fleet.actors if actor.loading is not None}
        calls = [*self._running, *loading]
        if not calls:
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
                self._lose(actor, cause_of(error))
                continue
            if call in loading:
                self._fleet.loaded(actor, result)
                continue
            _, task = self._running.pop(call)
            self._finished[task.number] = result
            self._fleet.succeeded(actor)
            size = pc.sum(pc.binary_length(task.documents["text"]), min_count=0).as_py()
            on_batch(pc.sum(result["tokens"]).as_py(), size)

    def _lose(self, actor: Actor, cause: str) -> None:
        """Forgets the actor's calls, so an answer that still comes from it is never seen."""
        self._fleet.drop(actor, cause)
        calls = [call for call, (owner, _) in self._running.items() if owner is actor]
        tasks = [self._running.pop(call)[1] for call in calls]
        self._retries += tasks
        for task in tasks[:1]:  # The others had not begun.
            task.attempts += 1
            if task.attempts >= MAX_ATTEMPTS:
                first = task.documents.select(["file", "row"])[:1].to_pylist()[0]
                raise ClusterError(
                    f"{MAX_ATTEMPTS} workers died on the rows from {first['file']} row {first['row']}. "
                    f"If they lack memory, lower --threads or --window, or pass --max-bytes. {cause}"
                )

    def _ready_scores(self) -> Iterator[pa.Table]:
        while self._finished and (not self._ordered or self._tasks_yielded in self._finished):
            yield self._finished.pop(min(self._finished))
            self._tasks_yielded += 1
