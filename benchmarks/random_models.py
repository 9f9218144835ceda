"""Checkpoints of real sizes with random weights and a tokenizer of bytes, so that nothing is downloaded."""

import json
import shutil
from pathlib import Path

import click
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
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248_320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "full_attention_interval": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "max_position_embeddings": 262_144,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
        "tie_word_embeddings": True,
    },
}


def make(name: str, folder: Path, start: int = START) -> int:
    """Writes the checkpoint `name` in bf16, with a shard for each layer. Returns its number of parameters."""
    config = CONFIGS[name] | {"bos_token_id": start, "eos_token_id": start}
    shards = {"gpt2": _gpt2, "llama": _llama, "qwen3_5_text": _qwen3_5}[config["model_type"]](config)
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    weight_map = {}
    count = 0
    for number, shapes in enumerate(shards):
        tensors = {}
        for key, shape in shapes.items():
            values = 0.03 * random.standard_normal(shape, np.float32)
            is_less_one = config["model_type"] == "qwen3_5_text" and "linear_attn" not in key
            if len(shape) == 1 and key.endswith("weight") and not is_less_one:
                values += 1  # This is a norm's gain.
            if key.endswith("A_log"):
                values += np.linspace(-6, 2, len(values))  # The heads' states last from 500 tokens to none.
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


def _qwen3_5(config: dict) -> list[dict]:
    width = config["hidden_size"]
    size = config["head_dim"]
    queries = config["num_attention_heads"] * size
    kv = config["num_key_value_heads"] * size
    attention = {"q_proj": (2 * queries, width), "k_proj": (kv, width), "v_proj": (kv, width)}
    attention |= {"o_proj": (width, queries), "q_norm": (size,), "k_norm": (size,)}
    full = {f"self_attn.{name}.weight": shape for name, shape in attention.items()}

    heads = config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    attention = {"in_proj_qkv": (channels, width), "in_proj_z": (values, width), "out_proj": (width, values)}
    attention |= {"in_proj_a": (heads, width), "in_proj_b": (heads, width), "norm": (values // heads,)}
    attention |= {"conv1d": (channels, 1, config["linear_conv_kernel_dim"])}
    linear = {f"linear_attn.{name}.weight": shape for name, shape in attention.items()}
    linear |= {"linear_attn.A_log": (heads,), "linear_attn.dt_bias": (heads,)}

    first, *layers = _llama(config)
    shards = [first]
    for index, layer in enumerate(layers):
        own = linear if (index + 1) % config["full_attention_interval"] else full
        shared = {key: shape for key, shape in layer.items() if "self_attn" not in key}
        shards.append(shared | {f"model.layers.{index}.{key}": shape for key, shape in own.items()})
    return shards


def _layers(name: str, shapes: dict, depth: int) -> list[dict]:
    return [{name.format(index=index, key=key): shapes[key] for key in shapes} for index in range(depth)]


def _tokenizer() -> dict:
    """Returns a tokenizer in which an ASCII character's id is its code."""
    vocab = {chr(code): code for code in range(128)}
    return {"version": "1.0", "added_tokens": [], "model": {"type": "BPE", "vocab": vocab, "merges": []}}


@click.command()
@click.argument("name", type=click.Choice(["gpt2-sized", "1B", "qwen3.5-0.8b"]))
@click.argument("folder", type=Path)
def main(name: str, folder: Path) -> None:
    """Writes a random checkpoint with GPT-2's tokenizer, so that texts have their usual numbers of tokens."""
    from huggingface_hub import hf_hub_download

    parameters = make(name, folder, start=50256)
    shutil.copyfile(hf_hub_download("openai-community/gpt2", "tokenizer.json"), folder / "tokenizer.json")
    # Without this, the family's own tokenizer class would split a text otherwise than the peers do.
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    print(f"Wrote {parameters / 1e6:,.0f} million parameters to {folder}.")


if __name__ == "__main__":
    main()
