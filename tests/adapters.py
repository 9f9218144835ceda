"""A LoRA adapter for the tiny Llama, as peft saves one."""

import json

import numpy as np
from safetensors.numpy import save_file

MODULE = "model.layers.1.mlp.down_proj"
_RANDOM = np.random.RandomState(2)
A = _RANDOM.standard_normal((4, 128)).astype(np.float32) * 0.2
B = _RANDOM.standard_normal((48, 4)).astype(np.float32) * 0.2


def make_adapter(folder, base, tensors=None, **settings):
    """By default it adds 3 B A to the weight of MODULE."""
    if tensors is None:
        tensors = {f"{MODULE}.lora_A.weight": A, f"{MODULE}.lora_B.weight": B}
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 12, "base_model_name_or_path": str(base)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    save_file(
        {f"base_model.model.{name}": tensor for name, tensor in tensors.items()},
        folder / "adapter_model.safetensors",
    )
    return folder
