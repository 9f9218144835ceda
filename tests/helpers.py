"""Tiny checkpoints with seeded weights, and small conveniences."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from fastppl.corpus import Reading, check_inputs, document_schema, find_inputs, kept_types, pieces
from fastppl.engine.batches import Batch
from fastppl.store import is_run_folder

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
END, BOS = 256, 257
# More than one tile of the head, and not a whole number of them; more than two blocks of attention.
VOCABULARY, CONTEXT = 1100, 160

_LLAMA = {
    "model_type": "llama",
    "hidden_size": 48,
    "intermediate_size": 128,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": CONTEXT,
}
_NEOX = {k: v for k, v in _LLAMA.items() if k != "num_key_value_heads"} | {
    "model_type": "gpt_neox",
    "num_attention_heads": 3,
}
_GPT2 = {"model_type": "gpt2", "n_embd": 48, "n_head": 4, "n_layer": 2, "n_positions": CONTEXT}

CONFIGS = {
    "gpt2": _GPT2,
    "gpt2-untied-relu": _GPT2
    | {
        "tie_word_embeddings": False,
        "activation_function": "relu",
        "n_inner": 100,
        "layer_norm_epsilon": 0.05,
    },
    "llama": _LLAMA | {"tie_word_embeddings": True, "rope_theta": 500, "rms_norm_eps": 0.05},
    "llama-biases": _LLAMA
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "head_dim": 10,
        "intermediate_size": 775,
        "rope_parameters": {"rope_type": "default", "rope_theta": 70.0},
    },
    "neox": _NEOX | {"rotary_pct": 0.25, "rotary_emb_base": 300},
    "neox-sequential": _NEOX
    | {
        "use_parallel_residual": False,
        "attention_bias": False,
        "hidden_act": "gelu_fast",
        "intermediate_size": 1600,
        "rope_parameters": {"rope_type": "default", "rope_theta": 900.0, "partial_rotary_factor": 0.5},
    },
}


def _shapes(config):
    kind, width, vocabulary = (
        config["model_type"],
        config.get("n_embd") or config["hidden_size"],
        config["vocab_size"],
    )
    shapes = {}

    def add(name, *shape, bias=None):
        shapes[f"{name}.weight"] = shape
        if bias:
            shapes[f"{name}.bias"] = (bias,)

    if kind == "gpt2":
        inner = config.get("n_inner", 4 * width)
        add("transformer.wte", vocabulary, width)
        add("transformer.wpe", config["n_positions"], width)
        add("transformer.ln_f", width, bias=width)
        for at in (f"transformer.h.{i}" for i in range(config["n_layer"])):
            for norm in ("ln_1", "ln_2"):
                add(f"{at}.{norm}", width, bias=width)
            sizes = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
            for name, size in (sizes | {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}).items():
                add(f"{at}.{name}", *size, bias=size[1])
    elif kind == "llama":
        inner, size = (
            config["intermediate_size"],
            config.get("head_dim", width // config["num_attention_heads"]),
        )
        q, kv = size * config["num_attention_heads"], size * config["num_key_value_heads"]
        add("model.embed_tokens", vocabulary, width)
        add("model.norm", width)
        for at in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
            for norm in ("input_layernorm", "post_attention_layernorm"):
                add(f"{at}.{norm}", width)
            for name, size in {"q": (q, width), "k": (kv, width), "v": (kv, width), "o": (width, q)}.items():
                add(f"{at}.self_attn.{name}_proj", *size, bias=config.get("attention_bias") and size[0])
            for name, size in {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}.items():
                add(f"{at}.mlp.{name}_proj", *size, bias=config.get("mlp_bias") and size[0])
    else:
        inner, biased = config["intermediate_size"], config.get("attention_bias", True)
        add("gpt_neox.embed_in", vocabulary, width)
        add("gpt_neox.final_layer_norm", width, bias=width)
        for at in (f"gpt_neox.layers.{i}" for i in range(config["num_hidden_layers"])):
            for norm in ("input_layernorm", "post_attention_layernorm"):
                add(f"{at}.{norm}", width, bias=width)
            add(f"{at}.attention.query_key_value", 3 * width, width, bias=biased and 3 * width)
            add(f"{at}.attention.dense", width, width, bias=biased and width)
            add(f"{at}.mlp.dense_h_to_4h", inner, width, bias=inner)
            add(f"{at}.mlp.dense_4h_to_h", width, inner, bias=width)
    if not config.get("tie_word_embeddings", kind == "gpt2"):
        add("embed_out" if kind == "gpt_neox" else "lm_head", vocabulary, width)
    return shapes


def byte_tokenizer():
    """Ids 0 to 255 are the bytes; then come <|endoftext|>, <s> and </s>."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = iter(range(256, 512))
    vocab = {chr(byte if byte in shown else next(others)): byte for byte in range(256)}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": END + i, "content": text, **flags}
            for i, text in enumerate(["<|endoftext|>", "<s>", "</s>"])
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }


def make_checkpoint(folder, name="gpt2", *, config=(), tokenizer=(), edit=None, dtype=np.float32, shards=1):
    """Weights are large, and norms and biases varied, so that a wrong detail shows.

    They are rounded to values that fp16 and bf16 both hold, so every dtype is the same model.
    """
    config = (
        CONFIGS[name] | {"vocab_size": VOCABULARY, "bos_token_id": END, "eos_token_id": END} | dict(config)
    )
    random = np.random.RandomState(0)
    tensors = {}
    for key, shape in _shapes(config).items():
        values = random.standard_normal(shape) * (0.3 if len(shape) == 1 else 0.2)
        values += len(shape) == 1 and key.endswith("weight")
        tensors[key] = (np.round(values * 4096) / 4096).astype(ml_dtypes.bfloat16).astype(dtype)
    if edit:
        edit(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer() | dict(tokenizer)))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return folder
    places = {key: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, key in enumerate(tensors)}
    for file in set(places.values()):
        save_file({key: tensors[key] for key in tensors if places[key] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def reference_ids():
    """A full window and its last target, over the whole vocabulary."""
    ids = np.random.RandomState(1).randint(0, VOCABULARY, CONTEXT + 1)
    ids[1:6] = VOCABULARY - 1, 0, 511, 512, 1024
    return ids


REFERENCE_TEXT = "Größe, 大小 and size 📏 are one thing in three scripts. " * 7


def token_log_probs(scorer, ids):
    """log p(ids[i] | ids[:i]) for each i from 1."""
    ids = np.asarray(ids, np.int64)
    return scorer._streams.open(1)[0].run(Batch(ids[None, :-1], np.arange(len(ids) - 1), ids[1:]))


def random_texts(count, longest, seed=0):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(list("abcdefg hij"), random.integers(1, longest))) for _ in range(count)]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(json.dumps(row if isinstance(row, dict) else {"text": row}) + "\n" for row in rows)
    )
    return path


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def documents(*patterns, format=None, **options):
    """All that the inputs give to the engine."""
    inputs, reading = find_inputs(patterns, format, is_run_folder), Reading(**options)
    headers = check_inputs(inputs, reading)
    for each in headers:
        if isinstance(each, Exception):
            raise each
    schema = document_schema(kept_types(headers, reading, None))
    found = (piece for each in inputs for piece in pieces(each, reading, schema) if piece.rows)
    return pa.Table.from_batches([piece.documents(np.array(piece.rows)) for piece in found], schema)


def read(*patterns, column="text", **options):
    return documents(*patterns, **options)[column].to_pylist()


def rows(run):
    return pq.read_table(run).sort_by([("file", "ascending"), ("row", "ascending")])


def assert_same_rows(run, other):
    ours, theirs = rows(run), rows(other)
    floats = ["nll", "cross_entropy", "perplexity", "bits_per_byte"]
    assert ours.drop_columns(floats) == theirs.drop_columns(floats)
    np.testing.assert_allclose(ours["nll"], theirs["nll"], rtol=1e-6)


def command(*arguments):
    return [sys.executable, "-m", "fastppl", *map(str, arguments)]


def fastppl(*arguments, **options):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result
