"""One onnxruntime session on the CPU."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ..exporter import ModelError
from .batches import Batch

LogProbs = NDArray[np.float32]

ort.disable_telemetry_events()  # For a program that imported onnxruntime before fastppl.


class Session:
    """Any number of threads may call `run` at once; they share one copy of the weights."""

    def __init__(self, graph: Path, threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # The graph is written as it should run; the optimizer's fusions (SkipLayerNormalization) are slower.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
        try:
            self._session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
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
