"""Writes values.json: what transformers makes of the tiny checkpoints, in float64.

Run it from the project's root, with PyTorch and transformers installed:
    PYTHONPATH=tests python -m reference.make_values
"""

import json
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from configs import CONFIGS, CONTEXT
from helpers import END, REFERENCE_TEXT, make_checkpoint, reference_ids
from reference.oracle import document_log_probs, log_probs

WINDOWINGS = [(CONTEXT, CONTEXT, END), (CONTEXT, 50, END), (70, 70, 10), (70, 70, None), (70, 33, None)]


def values():
    found = {}
    for name in CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            model, report = AutoModelForCausalLM.from_pretrained(
                make_checkpoint(Path(folder), name),
                dtype=torch.float64,
                attn_implementation="eager",
                output_loading_info=True,
            )
        assert not any(report.values()), report
        ids, text = reference_ids().tolist(), list(REFERENCE_TEXT.encode())
        found[name] = {
            "unstarted": [round(value, 6) for value in log_probs(model, ids)],
            "started": [round(value, 6) for value in log_probs(model, [END, *ids[1:]])],
            "documents": [
                [*windowing, -sum(document_log_probs(model, text, *windowing))] for windowing in WINDOWINGS
            ],
        }
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in values().items()]
    Path(__file__).with_name("values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
