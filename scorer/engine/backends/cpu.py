"""One onnxruntime session on the CPU, with stock operators alone or with the fused ones too."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ...exporter import Bundle, ModelError, session_options
from ...kernels import KernelSession, OrtError, runnable_target
from ..batches import Batch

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


class Session:
    """Runs a graph of stock operators. Many threads may call `run` at once, on one set of weights."""

    def __init__(self, graph: Path, threads: int, optimize: bool = False) -> None:
        try:
            self._session = ort.InferenceSession(
                graph, session_options(threads, optimize), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"onnxruntime cannot load {graph}: {error}") from None

    def run(self, batch: Batch, options: RunOptions | None = None) -> LogProbs:
        """Returns the graph's figures for each scored position of the batch."""
        try:
            return self._log_probs(batch, options)
        except Exception as error:
            raise ModelError(
                f"onnxruntime failed on a batch of shape {batch.input_ids.shape}: {error}"
            ) from None

    def _log_probs(self, batch: Batch, options: RunOptions | None) -> LogProbs:
        log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), options)[0]
        return log_probs


class FusedSession(Session):
    """Runs a bundle's fused int8 graph."""

    def __init__(self, bundle: Bundle, threads: int, signals: bool) -> None:
        graph = bundle.graph("int8", signals, fused=True)
        target = runnable_target()
        assert target is not None
        ids = np.full((1, 1), bundle.manifest.start_token or 0)
        try:
            self._session = KernelSession(graph, bundle.weights("int8"), target, threads)
            release_freed_memory()  # Packing the weights has left much.
            # Only a run shows whether each node's output fits the next node's weights.
            self._log_probs(Batch(ids, np.zeros(1, np.int64), ids[0]), None)
        except OrtError as error:
            raise ModelError(
                f"onnxruntime cannot load {graph}: {error}. "
                "Copy the bundle again, or delete it and export again."
            ) from None

    def _log_probs(self, batch: Batch, options: RunOptions | None) -> LogProbs:
        stop = options.stop_flag if options else None
        log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), stop)[0]
        return log_probs


def open_session(bundle: Bundle, precision: str, fused: bool, threads: int, signals: bool = False) -> Session:
    """Loads one of a bundle's graphs. Each call of the session's `run` uses `threads` threads."""
    if fused:
        return FusedSession(bundle, threads, signals)
    return Session(bundle.graph(precision, signals), threads, optimize=bundle.manifest.route != "native")


def release_freed_memory() -> None:
    """glibc keeps the weights of an ended session if anything that is still in use lies above them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
