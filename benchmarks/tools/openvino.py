"""OpenVINO, on optimum-intel's export without a cache.

`fp32` forces float32. `bf16` is what OpenVINO picks by itself on a CPU that has it. `int8` has int8
weights, with activations quantized as it runs.
"""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from .common import Score, Text, from_logits, layouts

candidates = layouts


def prepare(model: str, variant: str, folder: Path) -> None:
    from optimum.intel import OVModelForCausalLM

    options = {"export": True, "use_cache": False, "compile": False, "load_in_8bit": variant == "int8"}
    OVModelForCausalLM.from_pretrained(model, **options).save_pretrained(folder)


def load(
    model: str, variant: str, folder: Path, window: int, threads: int, streams: int, batch: int
) -> Score:
    import openvino

    config = {
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if variant == "bf16" else "f32",
    }
    if variant != "int8":
        config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    compiled = openvino.Core().compile_model(folder / "openvino_model.xml", "CPU", config)
    names = [port.any_name for port in compiled.inputs]
    per_thread = threading.local()

    def logits(ids: Any) -> Any:
        if not hasattr(per_thread, "request"):
            per_thread.request = compiled.create_infer_request()
        feed = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        per_thread.request.start_async({name: feed[name] for name in names})
        per_thread.request.wait()
        return per_thread.request.get_output_tensor(0).data

    logits(np.zeros((1, 2), np.int64))  # OpenVINO can deadlock if two threads make its first call at once.

    return from_logits(Text(model, window), logits, threads, streams, batch)
