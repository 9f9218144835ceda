"""Keeps actors on the live nodes of a Ray cluster, and gets the bundle to them."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...engine import Scorer
from ...errors import ClusterError, UsageError
from .worker import Shipment, Worker

_CHUNK_BYTES = 64 << 20
_MAX_LOSSES = 3  # In a row, on one node.

log = logging.getLogger("fastppl")


@dataclass(eq=False)
class Actor:
    handle: Any
    node: str
    threads: int
    loading: Any  # the call to `load`, or None once it can score


class Fleet:
    def __init__(self, scorer: Scorer, threads: int | None) -> None:
        self.actors: list[Actor] = []
        self._scorer, self._threads = scorer, threads
        self._shipment = Shipment.of(scorer)
        self._losses: Counter[str] = Counter()
        self._last_cause = ""

    def muster(self) -> list[Actor]:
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
        present = Counter(each.node for each in self.actors)
        for node, threads in sizes.items():
            if self._losses[node] < _MAX_LOSSES:
                for _ in range(cpus[node] // threads - present[node]):
                    self._start(node, threads)
        return [each for each in self.actors if each.node not in cpus]

    def loaded(self, actor: Actor, ready: bool) -> None:
        actor.loading = None if ready else self._load(actor, self._chunks)

    def succeeded(self, actor: Actor) -> None:
        self._losses[actor.node] = 0

    def drop(self, actor: Actor, cause: str) -> None:
        log.warning("Lost a Ray worker; its rows will be scored again. %s", cause)
        self.actors.remove(actor)
        self._losses[actor.node] += 1
        self._last_cause = cause
        ray.kill(actor.handle)

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor.handle)

    def _start(self, node: str, threads: int) -> None:
        place = NodeAffinitySchedulingStrategy(node, soft=False)
        handle = ray.remote(Worker).options(num_cpus=threads, scheduling_strategy=place).remote()
        actor = Actor(handle, node, threads, None)
        actor.loading = self._load(actor, None)
        self.actors.append(actor)

    def _load(self, actor: Actor, chunks: list[tuple[str, Any]] | None) -> Any:
        return actor.handle.load.remote(version("fastppl"), self._shipment, chunks, actor.threads)

    @cached_property
    def _chunks(self) -> list[tuple[str, Any]]:
        """The bundle in the object store, put there only if a node lacks it."""
        chunks = []
        for path in self._scorer.bundle.paths:
            with path.open("rb") as file:
                chunks += [(path.name, ray.put(each)) for each in iter(partial(file.read, _CHUNK_BYTES), b"")]
        return chunks
