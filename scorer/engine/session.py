"""One onnxruntime session on the CPU."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ..exporter import ModelError, session_options
from .batches import Batch

LogProbs = NDArray[np.float32]


class Session:
    """Any number of threads may call `run` at once; they share one copy of the weights."""

    def __init__(self, graph: Path, threads: int, optimize: bool = False) -> None:
        try:
            self._session = ort.InferenceSession(
                graph, session_options(threads, optimize), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"onnxruntime cannot load {graph}: {error}") from None

    def run(self, batch: Batch, options: ort.RunOptions | None = None) -> LogProbs:
        try:
            log_probs: LogProbs = self._session.run(["log_probs"], vars(batch), options)[0]
        except Exception as error:
            raise ModelError(
                f"onnxruntime failed on a batch of shape {batch.input_ids.shape}: {error}"
            ) from None
        return log_probs


def release_freed_memory() -> None:
    """glibc keeps the weights of an ended session if anything that is still in use lies above them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
