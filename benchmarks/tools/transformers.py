"""transformers on PyTorch: fused attention and GELU, no cache, no mask."""

from pathlib import Path

from .common import Score, Text, from_logits, layouts

candidates = layouts


def prepare(model: str, variant: str, folder: Path) -> None:
    folder.mkdir()


def load(
    model: str, variant: str, folder: Path, window: int, threads: int, streams: int, batch: int
) -> Score:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(model, use_cache=False)
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # This is the same function, in one kernel.
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[variant]
    net = AutoModelForCausalLM.from_pretrained(model, config=config, dtype=dtype, attn_implementation="sdpa")
    return from_logits(
        Text(model, window), lambda ids: net(torch.from_numpy(ids)).logits, threads, streams, batch
    )
