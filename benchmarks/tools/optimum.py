"""optimum's export without a cache, on onnxruntime with all its graph optimizations."""

from pathlib import Path
from typing import Any

import numpy as np

from .common import Score, Text, from_logits, layouts

candidates = layouts


def prepare(model: str, variant: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(model, folder, task="text-generation", do_validation=False)
    if variant == "int8":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(folder / "model.onnx", folder / "model.onnx")


def load(
    model: str, variant: str, folder: Path, window: int, threads: int, streams: int, batch: int
) -> Score:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads // streams
    options.add_session_config_entry("session.force_spinning_stop", "1")  # The reduction needs the cores.
    session = ort.InferenceSession(folder / "model.onnx", options)
    names = [graph_input.name for graph_input in session.get_inputs()]

    def logits(ids: Any) -> Any:
        feed = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        return session.run(["logits"], {name: feed[name] for name in names})[0]

    return from_logits(Text(model, window), logits, threads, streams, batch)
