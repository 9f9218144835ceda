"""One onnxruntime session on the CPU, with stock operators alone or with the fused ones too."""

import ctypes
import sys
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ..exporter import Bundle, ModelError, session_options
from ..kernels import FusedSession, OrtError, runnable_target
from .batches import Batch

LogProbs = NDArray[np.float32]


class RunOptions(ort.RunOptions):  # type: ignore[misc]
    """Lets another thread end the runs that were given these options."""

    def __init__(self) -> None:
        super().__init__()
        self.stop_flag = np.zeros(1, np.int32)

    def stop(self) -> None:
        """Stops onnxruntime before its next node, and a fused kernel before its next task."""
        self.terminate = True
        self.stop_flag[0] = 1


class Session(Protocol):
    """Any number of threads may call `run` at once; they share one copy of the weights."""

    def run(self, batch: Batch, options: RunOptions | None = None) -> LogProbs:
        """Returns the graph's figures for each scored position of the batch."""


def open_session(bundle: Bundle, precision: str, fused: bool, threads: int, signals: bool = False) -> Session:
    """Loads one of a bundle's graphs. Each call of the session's `run` uses `threads` threads."""
    graph = bundle.graph(precision, signals, fused)
    if fused:
        return _Fused(graph, bundle, threads)
    return _Stock(graph, threads, optimize=bundle.manifest.route != "native")


class _Stock:
    def __init__(self, graph: Path, threads: int, optimize: bool) -> None:
        try:
            self._session = ort.InferenceSession(
                graph, session_options(threads, optimize), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"onnxruntime cannot load {graph}: {error}") from None

    def run(self, batch: Batch, options: RunOptions | None = None) -> LogProbs:
        try:
            log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), options)[0]
        except Exception as error:
            raise _failure(batch, error) from None
        return log_probs


class _Fused:
    def __init__(self, graph: Path, bundle: Bundle, threads: int) -> None:
        target = runnable_target()
        assert target is not None
        try:
            self._session = FusedSession(graph, bundle.weights("int8"), target, threads)
            # Only a run shows whether each node's output fits the next node's weights.
            ids = np.full((1, 1), bundle.manifest.start_token or 0)
            self._session.run(["log_probs"], vars(Batch(ids, np.zeros(1, np.int64), ids[0])))
        except OrtError as error:
            raise ModelError(
                f"onnxruntime cannot load {graph}: {error}. Copy the bundle again, or delete it and export again."
            ) from None

    def run(self, batch: Batch, options: RunOptions | None = None) -> LogProbs:
        try:
            return self._session.run(["log_probs"], vars(batch), options.stop_flag if options else None)[0]
        except OrtError as error:
            raise _failure(batch, error) from None


def _failure(batch: Batch, error: Exception) -> ModelError:
    return ModelError(f"onnxruntime failed on a batch of shape {batch.input_ids.shape}: {error}")


def release_freed_memory() -> None:
    """glibc keeps the weights of an ended session if anything that is still in use lies above them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
