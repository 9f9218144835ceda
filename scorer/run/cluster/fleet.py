"""Keeps actors on the live nodes of a Ray cluster, and gets the bundle to them."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...engine.scorer import Scorer
from ...errors import ClusterError, UsageError
from .worker import BundleChunks, Worker

_CHUNK_BYTES = 64 << 20
_MAX_LOSSES = 3  # A node is given up after losing this many actors in a row.

log = logging.getLogger("fastppl")


@dataclass(eq=False)
class Actor:
    """A `Worker` on one node."""

    handle: Any
    node: str
    threads: int
    loading: Any  # This is the pending call to `Worker.load`, or None once the actor can score.


class Fleet:
    """The actors of a job. Each has `threads` CPUs, or else all those of its node."""

    def __init__(self, scorer: Scorer, threads: int | None) -> None:
        self.actors: list[Actor] = []
        self._scorer = scorer
        self._threads = threads
        self._bundle_key = scorer.bundle.key
        self._losses: Counter[str] = Counter()
        self._last_cause = ""

    def start_missing_actors(self) -> list[Actor]:
        """Starts the actors that are missing, on new nodes too. Returns those whose nodes are gone."""
        cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}
        sizes = {
            node: self._threads or count for node, count in cpus.items() if count >= (self._threads or 1)
        }
        if any(cpus.values()) and not sizes and not self._losses:
            raise UsageError(f"--threads is {self._threads}, and no Ray node has so many CPUs.")
        if sizes and all(self._losses[node] >= _MAX_LOSSES for node in sizes):
            raise ClusterError(
                f"The workers keep dying on every Ray node. The last cause: {self._last_cause}"
            )
        present = Counter(actor.node for actor in self.actors)
        for node, threads in sizes.items():
            if self._losses[node] < _MAX_LOSSES:
                for _ in range(cpus[node] // threads - present[node]):
                    self._start(node, threads)
        return [actor for actor in self.actors if actor.node not in cpus]

    def loaded(self, actor: Actor, ready: bool) -> None:
        """Takes the answer of an actor's `load`, and sends the bundle if the actor lacks it."""
        actor.loading = None if ready else self._load(actor, self._chunks)

    def succeeded(self, actor: Actor) -> None:
        """Notes that an actor has finished a task, so its node is sound."""
        self._losses[actor.node] = 0

    def drop(self, actor: Actor, cause: str) -> None:
        """Ends an actor that was lost, and counts that against its node."""
        log.warning("Lost a Ray worker; its rows will be scored again. %s", cause)
        self.actors.remove(actor)
        self._losses[actor.node] += 1
        self._last_cause = cause
        ray.kill(actor.handle)

    def close(self) -> None:
        """Ends every actor."""
        for actor in self.actors:
            ray.kill(actor.handle)

    def _start(self, node: str, threads: int) -> None:
        place = NodeAffinitySchedulingStrategy(node, soft=False)
        handle = ray.remote(Worker).options(num_cpus=threads, scheduling_strategy=place).remote()
        actor = Actor(handle, node, threads, None)
        actor.loading = self._load(actor, [])
        self.actors.append(actor)

    def _load(self, actor: Actor, chunks: BundleChunks) -> Any:
        options = replace(self._scorer.options, threads=actor.threads)
        return actor.handle.load.remote(version("fastppl"), self._bundle_key, options, chunks)

    @cached_property
    def _chunks(self) -> BundleChunks:
        """The bundle in the object store, put there only if a node lacks it."""
        chunks = []
        for path in self._scorer.bundle.paths:
            with path.open("rb") as file:
                chunks += [(path.name, ray.put(data)) for data in iter(partial(file.read, _CHUNK_BYTES), b"")]
        return chunks
