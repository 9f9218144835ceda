"""Checkpoints of real sizes with random weights and a tokenizer of bytes, so that nothing is downloaded."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

START = 256
CONFIGS = {
    "small": {"model_type": "gpt2", "vocab_size": 1024, "n_embd": 64, "n_layer": 2, "n_head": 4},
    "gpt2-sized": {"model_type": "gpt2", "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12},
    "1B": {
        "model_type": "llama",
        "vocab_size": 150_000,
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    },
}


def make(name: str, folder: Path) -> int:
    """Writes the checkpoint `name` in bf16, with a shard for each layer. Returns its number of parameters."""
    config = CONFIGS[name] | {"bos_token_id": START, "eos_token_id": START}
    shards = _gpt2(config) if config["model_type"] == "gpt2" else _llama(config)
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    weight_map = {}
    count = 0
    for number, shapes in enumerate(shards):
        tensors = {}
        for key, shape in shapes.items():
            values = 0.03 * random.standard_normal(shape, np.float32)
            if len(shape) == 1 and key.endswith("weight"):
                values += 1  # This is a norm's gain.
            tensors[key] = values.astype(ml_dtypes.bfloat16)
            count += values.size
        file = f"model-{number:02}.safetensors"
        save_file(tensors, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
    index = {"metadata": {}, "weight_map": weight_map}
    for file, content in ("model.safetensors.index", index), ("config", config), ("tokenizer", _tokenizer()):
        (folder / f"{file}.json").write_text(json.dumps(content))
    return count


def _gpt2(config: dict) -> list[dict]:
    width = config["n_embd"]
    first = {"wte.weight": (config["vocab_size"], width), "wpe.weight": (1024, width)}
    first |= {"ln_f.weight": (width,), "ln_f.bias": (width,)}
    weights = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    weights |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    layer = {f"{name}.weight": shape for name, shape in weights.items()}
    layer |= {f"{name}.bias": shape[-1:] for name, shape in weights.items()}
    return [first, *_layers("h.{index}.{key}", layer, config["n_layer"])]


def _llama(config: dict) -> list[dict]:
    width = config["hidden_size"]
    inner = config["intermediate_size"]
    kv = width * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "mlp.down_proj": (width, inner),
    }
    layer |= {f"self_attn.{part}_proj": (kv if part in "kv" else width, width) for part in "qkvo"}
    layer |= {f"mlp.{part}_proj": (inner, width) for part in ("gate", "up")}
    first = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    return [first, *_layers("model.layers.{index}.{key}.weight", layer, config["num_hidden_layers"])]


def _layers(name: str, shapes: dict, depth: int) -> list[dict]:
    return [{name.format(index=index, key=key): shapes[key] for key in shapes} for index in range(depth)]


def _tokenizer() -> dict:
    """Returns a tokenizer in which an ASCII character's id is its code."""
    vocab = {chr(code): code for code in range(128)}
    return {"version": "1.0", "added_tokens": [], "model": {"type": "BPE", "vocab": vocab, "merges": []}}
