"""Tiny checkpoints with seeded weights, and small conveniences."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from configs import CONFIGS, CONTEXT, VOCABULARY, shapes
from fastppl.corpus.documents import document_schema, kept_types
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.reader import check_inputs, read_chunks
from fastppl.engine.batches import Batch
from fastppl.options import ReadingOptions
from fastppl.store.folder import is_run_folder
from forked import Forked

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
VALUES = json.loads((Path(__file__).parent / "reference" / "values.json").read_bytes())
END, BOS = 256, 257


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


ADDS_BOS = {
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
    }
}


def make_checkpoint(folder, name="gpt2", *, config=(), tokenizer=(), edit=None, dtype=np.float32, shards=1):
    """Weights are large, and norms and biases varied, so that a wrong detail shows.

    They are rounded to values that fp16 and bf16 both hold, so every dtype is the same model.
    """
    tokenizer = byte_tokenizer() | dict(tokenizer)
    start = END
    if not tokenizer["added_tokens"]:  # END may then be a word piece, which cannot start a document.
        start = len(tokenizer["model"]["vocab"])
        tokenizer["added_tokens"] = [byte_tokenizer()["added_tokens"][0] | {"id": start}]
    config = (
        CONFIGS[name]
        | {"vocab_size": VOCABULARY, "bos_token_id": start, "eos_token_id": start}
        | dict(config)
    )
    random = np.random.RandomState(0)
    tensors = {}
    for key, shape in shapes(config).items():
        values = random.standard_normal(shape) * (0.3 if len(shape) == 1 else 0.2)
        is_less_one = config["model_type"].startswith(("gemma", "qwen3_5")) and "linear_attn" not in key
        values += len(shape) == 1 and key.endswith("weight") and not is_less_one
        if key.endswith("A_log"):  # One head's state lasts for a whole window, and another's for no time.
            values += np.linspace(-6, 3, len(values))
        tensors[key] = (np.round(values * 4096) / 4096).astype(ml_dtypes.bfloat16).astype(dtype)
    if edit:
        edit(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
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
    return scorer._scheduler.open(1)[0].run(Batch(ids[None, :-1], np.arange(len(ids) - 1), ids[1:]))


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
    inputs, reading = find_inputs(patterns, format, is_run_folder), ReadingOptions(**options)
    headers = check_inputs(inputs, reading)
    for header in headers:
        if isinstance(header, Exception):
            raise header
    schema = document_schema(kept_types(headers, reading, None))
    chunks = (chunk for source in inputs for chunk in read_chunks(source, reading, schema) if chunk.rows)
    return pa.Table.from_batches([chunk.documents(np.array(chunk.rows)) for chunk in chunks], schema)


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


def python_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}


STARTED_WITH = python_variables(os.environ)


def fastppl(*arguments, fresh=False, **options):
    """Runs the command. It gets a `fresh` interpreter if asked, or if a fork could not heed the options."""
    variables = python_variables(options.get("env", os.environ))
    if fresh or variables != STARTED_WITH or options.keys() - {"cwd", "env"}:
        result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=120, **options)
    else:
        process = Forked(*arguments, **options)
        stdout, stderr = (output.decode().replace("\r\n", "\n") for output in process.communicate())
        result = subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
    assert "Traceback" not in result.stderr, result.stderr
    return result
