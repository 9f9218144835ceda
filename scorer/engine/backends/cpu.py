"""One onnxruntime session on the CPU, with stock operators alone or with the fused ones too."""

import ctypes
import sys

import numpy as np
import onnxruntime as ort

from ...exporter import Bundle, ModelError
from ...exporter.runtime import cpu_session
from ...kernels.bridge.c_api import OrtError
from ...kernels.bridge.session import KernelSession, runnable_target
from ..batches import Batch, LogProbs


class RunOptions(ort.RunOptions):  # type: ignore[misc]
    """Options with which another thread can end the runs that were given them."""

    def __init__(self) -> None:
        super().__init__()
        self.stop_flag = np.zeros(1, np.int32)

    def stop(self) -> None:
        """Stops onnxruntime before its next node, and a fused kernel before its next task."""
        self.terminate = True
        self.stop_flag[0] = 1


class Session:
    """A bundle's graph of stock operators. Many runs may share its weights, and each uses `threads`."""

    def __init__(
        self, bundle: Bundle, precision: str, threads: int, signals: bool = False, prepack: bool = True
    ) -> None:
        graph = bundle.graph(precision, signals)
        try:
            self._session = cpu_session(
                graph, threads, optimize=bundle.manifest.route != "native", prepack=prepack
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"onnxruntime cannot load {graph}: {error}") from None

    def run(self, batch: Batch, options: RunOptions | None = None) -> LogProbs:
        """Returns the graph's output for each scored position of the batch."""
        try:
            return self._log_probs(batch, options)
        except Exception as error:
            shape = batch.input_ids.shape
            raise ModelError(f"onnxruntime failed on a batch of shape {shape}: {error}") from None

    def _log_probs(self, batch: Batch, options: RunOptions | None) -> LogProbs:
        log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), options)[0]
        return log_probs


class FusedSession(Session):
    """A bundle's fused int8 graph."""

    def __init__(self, bundle: Bundle, precision: str, threads: int, signals: bool = False) -> None:
        graph = bundle.graph(precision, signals, fused=True)
        target = runnable_target()
        assert target is not None
        try:
            self._session = KernelSession(graph, bundle.weights(precision), target, threads)
            release_freed_memory()  # Packing the weights has left much.
            # Only a run shows whether each node's output fits the next node's weights.
            self._log_probs(Batch.of_one_token(bundle.manifest.start_token or 0), None)
        except OrtError as error:
            advice = "Copy the bundle again, or delete it and export again."
            raise ModelError(f"onnxruntime cannot load {graph}: {error}. {advice}") from None

    def _log_probs(self, batch: Batch, options: RunOptions | None) -> LogProbs:
        stop = options.stop_flag if options else None
        log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), stop)[0]
        return log_probs


def release_freed_memory() -> None:
    """Makes glibc return an ended session's weights, which it keeps if anything in use lies above them."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "malloc_trim"):
        ctypes.CDLL(None).malloc_trim(0)
