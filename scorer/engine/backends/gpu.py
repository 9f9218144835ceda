"""A session on each GPU card. A batch goes to whichever is free, in parts if memory runs out."""

import logging
import queue
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import onnxruntime as ort

from ...errors import DeviceError
from ...exporter import Bundle, Probe, device_test_graph, mean_error
from ..batches import Batch
from ..windows import Indices
from . import providers
from .cpu import LogProbs
from .devices import Device

# CUDA gets a second batch while the first runs. WebGPU's sessions take one at a time.
IN_FLIGHT = {"cuda": 2, "webgpu": 1}

_TOLERANCE = {"fp32": 1e-3, "fp16": 0.1}  # In nats a token. The drift guard is fp16's fine test.
_FEWEST_ROWS = 64
_NO_MEMORY = re.compile(
    r"out.?of.?(device.?)?memory|failed to allocate|alloc_failed|bad_alloc|available memory|exceeds the max",
    re.I,
)

log = logging.getLogger("fastppl")


def try_out(device: Device, precision: str) -> None:
    """Raises DeviceError before a model is exported for a GPU that cannot run it."""
    for card in device.cards:
        session = providers.start(device.kind, card, device_test_graph(half=precision == "fp16"))
        try:
            session.run(None, {"x": np.ones((1, 8), np.float32)})
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise DeviceError(f"{device} cannot run in {precision}: {providers.gist(error)}") from None


class Cards:
    """Each must first give, for the bundle's probe, what the CPU gave at export."""

    def __init__(self, device: Device, bundle: Bundle, precision: str, signals: bool) -> None:
        self._free: queue.SimpleQueue[_Card] = queue.SimpleQueue()
        graph, manifest = bundle.graph(precision, signals), bundle.manifest
        cards = [_Card(device.kind, number, graph, manifest.route != "native") for number in device.cards]
        for card in cards:
            assert manifest.probe
            card.check(manifest.probe, precision)
        for card in cards * IN_FLIGHT[device.kind]:
            self._free.put(card)

    def run(self, batch: Batch, options: ort.RunOptions | None = None) -> LogProbs:
        card = self._free.get()
        try:
            return card.run(batch, options)
        finally:
            self._free.put(card)


class _Card:
    def __init__(self, kind: str, number: int, graph: Path, optimize: bool) -> None:
        self._name = str(Device(kind, (number,)))
        self._session = providers.start(kind, number, graph, optimize)
        self._in_flight, self._is_tight = IN_FLIGHT[kind], False
        self._turns, self._gathering = threading.Semaphore(self._in_flight), threading.Lock()
        self._most_tokens = self._most_rows = float("inf")  # in a batch of several windows; in the head

    def check(self, probe: Probe, precision: str) -> None:
        third = len(probe["ids"]) // 3 + 1
        shorter = Probe(ids=probe["ids"][: third + 1], log_probs=probe["log_probs"][:third])

        def log_probs(inputs: dict[str, Indices]) -> LogProbs:
            return self.run(Batch(**inputs), None).reshape(len(inputs["targets"]), -1)[:, 0]

        error = mean_error(log_probs, [probe, shorter])
        if error > _TOLERANCE[precision]:
            fault = "gives NaN or infinity" if error == np.inf else f"is off by {error:.2g} nats a token"
            advice = "--precision fp32" if precision == "fp16" else "--device cpu"
            raise DeviceError(f"On a test text, {self._name} in {precision} {fault}. Use {advice}.")

    def run(self, batch: Batch, options: ort.RunOptions | None) -> LogProbs:
        windows, tokens, rows = len(batch.input_ids), batch.input_ids.size, len(batch.positions)
        if tokens <= self._most_tokens if windows > 1 else rows <= self._most_rows:
            if (log_probs := self._attempt(batch, options)) is not None:
                return log_probs
            if windows == 1 and rows <= _FEWEST_ROWS:
                raise DeviceError(
                    f"{self._name} has too little memory for one window of {tokens:,} tokens. "
                    "Lower --window, or use --precision fp16 or a smaller model."
                )
            log.info("%s ran out of memory, and goes on with smaller batches.", self._name)
            if windows > 1:
                self._most_tokens = 0.75 * tokens
            else:
                self._most_rows = max(0.75 * rows, _FEWEST_ROWS)
        return np.concatenate([self.run(each, options) for each in _halves(batch) if len(each.positions)])

    def _attempt(self, batch: Batch, options: ort.RunOptions | None) -> LogProbs | None:
        """None if the batch does not fit even when it has the card to itself, as all do after a failure."""
        while True:
            with self._turns if not (alone := self._is_tight) else self._all_turns():
                try:
                    log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), options)[0]
                    return log_probs
                except Exception as error:
                    if not _NO_MEMORY.search(str(error)):
                        raise DeviceError(
                            f"{self._name} failed on a batch: {providers.gist(error)}"
                        ) from None
            if alone:
                return None
            self._is_tight = True

    @contextmanager
    def _all_turns(self) -> Iterator[None]:
        with self._gathering, ExitStack() as stack:
            for _ in range(self._in_flight):
                stack.enter_context(self._turns)
            yield


def _halves(batch: Batch) -> tuple[Batch, Batch]:
    """Of its windows; or of a lone window's scored positions, which halves the head's tiles."""
    ids, positions, targets = batch.input_ids, batch.positions, batch.targets
    if len(ids) == 1:
        cut = len(positions) // 2
        return Batch(ids, positions[:cut], targets[:cut]), Batch(ids, positions[cut:], targets[cut:])
    first, second = ids[: len(ids) // 2], ids[len(ids) // 2 :]
    cut = int(np.searchsorted(positions, first.size))
    return Batch(first, positions[:cut], targets[:cut]), Batch(
        second, positions[cut:] - first.size, targets[cut:]
    )
