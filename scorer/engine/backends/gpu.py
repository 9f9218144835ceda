"""A session on each GPU. A batch goes to whichever is free, in parts if memory runs out."""

import logging
import queue
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import onnxruntime as ort

from ...errors import DeviceError, cause_of
from ...exporter import Bundle
from ...exporter.graph.device_tests import device_test_graph
from ...exporter.probe import Probe, mean_error
from ..batches import Batch, LogProbs
from ..windows import Indices
from . import providers
from .devices import Device

# CUDA gets a second batch while the first runs. WebGPU's sessions take one at a time.
BATCHES_IN_FLIGHT = {"cuda": 2, "webgpu": 1}

_TOLERANCE = {"fp32": 1e-3, "fp16": 0.1}  # These are nats a token. The drift guard is fp16's fine test.
# CUDA's memory-efficient attention runs only if the windows' length is a multiple of this.
_LENGTH_MULTIPLE = {"cuda": 4, "webgpu": 1}
_MIN_POSITIONS = 64  # A window's scored positions are not split further than this.
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(device.?)?memory|failed to allocate|alloc_failed|bad_alloc|available memory|exceeds the max",
    re.I,
)

log = logging.getLogger("fastppl")


def check_device(device: Device, precision: str) -> None:
    """Raises DeviceError if a GPU cannot run a tiny graph, so that no model is exported for it in vain."""
    for card in device.cards:
        session = providers.start_session(device.kind, card, device_test_graph(half=precision == "fp16"))
        try:
            session.run(None, {"x": np.ones((1, 8), np.float32)})
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise DeviceError(f"{device} cannot run in {precision}: {cause_of(error)}.") from None


class GpuSessions:
    """The sessions of a device's cards. Each must first give what the CPU gave for the bundle's test text."""

    def __init__(self, device: Device, bundle: Bundle, precision: str, signals: bool) -> None:
        sessions = [_GpuSession(device.kind, card, bundle, precision, signals) for card in device.cards]
        self._free: queue.SimpleQueue[_GpuSession] = queue.SimpleQueue()
        for session in sessions * BATCHES_IN_FLIGHT[device.kind]:
            self._free.put(session)

    def run(self, batch: Batch, options: ort.RunOptions | None = None) -> LogProbs:
        """Runs the batch on the first card that is free, and returns the graph's output."""
        session = self._free.get()
        try:
            return session.run(batch, options)
        finally:
            self._free.put(session)


class _GpuSession:
    def __init__(self, kind: str, card: int, bundle: Bundle, precision: str, signals: bool) -> None:
        self._name = str(Device(kind, (card,)))
        graph = bundle.graph(precision, signals)
        self._session = providers.start_session(kind, card, graph, bundle.manifest.route != "native")
        self._model = bundle.manifest
        self._length_multiple = _LENGTH_MULTIPLE[kind]
        self._slot_count = BATCHES_IN_FLIGHT[kind]
        self._slots = threading.Semaphore(self._slot_count)
        self._all_slots_lock = threading.Lock()
        self._is_short_of_memory = False
        self._max_tokens = float("inf")  # This limits a batch of several windows.
        self._max_positions = float("inf")  # This limits the scored positions of a batch of one window.
        assert bundle.manifest.probe
        self._check(bundle.manifest.probe, precision)

    def _check(self, probe: Probe, precision: str) -> None:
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
        """Runs the batch whole, or in halves if one of about its size has not fitted in memory."""
        is_one_window = len(batch.input_ids) == 1
        tokens = batch.input_ids.size
        may_fit = len(batch.positions) <= self._max_positions if is_one_window else tokens <= self._max_tokens
        if may_fit:
            log_probs = self._run_if_it_fits(batch, options)
            if log_probs is not None:
                return log_probs
            if not is_one_window:
                self._max_tokens = 0.75 * tokens
            elif len(batch.positions) > _MIN_POSITIONS:
                self._max_positions = max(0.75 * len(batch.positions), _MIN_POSITIONS)
            else:
                raise DeviceError(
                    f"{self._name} has too little memory for one window of {tokens:,} tokens. "
                    "Lower --window, or use --precision fp16 or a smaller model."
                )
            log.info("%s ran out of memory, and goes on with smaller batches.", self._name)
        return np.concatenate([self.run(half, options) for half in _halves(batch) if len(half.positions)])

    def _run_if_it_fits(self, batch: Batch, options: ort.RunOptions | None) -> LogProbs | None:
        """Returns None if the batch does not fit even alone on the card, as all run once memory is short."""
        runs_alone = self._is_short_of_memory
        inputs = vars(self._padded(batch))
        with self._all_slots() if runs_alone else self._slots:
            try:
                log_probs: LogProbs = self._session.run(["log_probs"], inputs, options)[0]
                return log_probs
            except Exception as error:
                if not _OUT_OF_MEMORY.search(str(error)):
                    raise DeviceError(f"{self._name} failed on a batch: {cause_of(error)}.") from None
        self._is_short_of_memory = True
        return None if runs_alone else self._run_if_it_fits(batch, options)

    def _padded(self, batch: Batch) -> Batch:
        """Pads the windows to the length that the card prefers, unless that length changes the scores."""
        length = batch.input_ids.shape[1]
        padded_length = length + -length % self._length_multiple
        limits = self._model.context, self._model.checked_window, self._model.long_from
        if any(limit and length <= limit < padded_length for limit in limits):
            return batch
        ids = np.pad(batch.input_ids, [(0, 0), (0, padded_length - length)], "edge")
        windows, columns = np.divmod(batch.positions, length)
        return Batch(ids, windows * padded_length + columns, batch.targets)

    @contextmanager
    def _all_slots(self) -> Iterator[None]:
        with self._all_slots_lock, ExitStack() as stack:
            for _ in range(self._slot_count):
                stack.enter_context(self._slots)
            yield


def _halves(batch: Batch) -> tuple[Batch, Batch]:
    """Splits a batch's windows, or else a lone window's scored positions, which halves the head's tiles."""
    ids = batch.input_ids
    positions = batch.positions
    if len(ids) == 1:
        split = len(positions) // 2
        second = Batch(ids, positions[split:], batch.targets[split:])
    else:
        ids, later_ids = np.split(ids, [len(ids) // 2])
        split = int(np.searchsorted(positions, ids.size))
        second = Batch(later_ids, positions[split:] - ids.size, batch.targets[split:])
    return Batch(ids, positions[:split], batch.targets[:split]), second
