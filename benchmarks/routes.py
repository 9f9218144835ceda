"""Times the export and the first score of a generated 1B model on each route, and measures their memory.

Run it in an environment that has what the named routes need: the transformers or the optimum extra for
`traced`, and the transformers extra with onnxruntime-genai for `genai-int4`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import random_models
from safetensors import safe_open
from safetensors.numpy import save_file

TOKENIZER = "openai-community/gpt2"  # With a token for each byte, int8's calibration would be far longer.
TEXT = "How long does it take to score one sentence?"
ROUTES = "fp32", "int8", "adapter", "traced", "genai-int4"
RANK = 16


def timed(*arguments: str | Path) -> str:
    """Runs fastppl, and returns its seconds and the peak memory of the largest of its processes."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "fastppl", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"fastppl {arguments[0]} failed.")
    return f"{time.perf_counter() - started:>6.1f} s {usage.ru_maxrss / 1e6:>5.1f} GB"


def make_adapter(base: Path, folder: Path) -> None:
    """Writes a LoRA adapter on every linear layer."""
    random = np.random.default_rng(0)
    tensors = {}
    for path in base.glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            for key in (key for key in file.offset_keys() if key.endswith("_proj.weight")):
                outputs, inputs = file.get_slice(key).get_shape()
                for part, shape in ("A", (RANK, inputs)), ("B", (outputs, RANK)):
                    name = f"base_model.model.{key.removesuffix('weight')}lora_{part}.weight"
                    tensors[name] = 0.01 * random.standard_normal(shape, np.float32)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "base_model_name_or_path": str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def with_config(base: Path, folder: Path, **changes: object) -> Path:
    """Returns a checkpoint that shares the base's weights, and has these changes in its config."""
    shutil.copytree(base, folder, copy_function=os.link, ignore=shutil.ignore_patterns("config.json"))
    config = json.loads((base / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def model_for(route: str, base: Path, work: Path) -> Path:
    """Makes the model that takes a route."""
    folder = work / "model"
    if route == "adapter":
        make_adapter(base, folder)
    elif route == "traced":  # Granite has Llama's tensors, and is not a native family.
        with_config(base, folder, model_type="granite", attention_multiplier=0.125)
    elif route == "genai-int4":
        named = with_config(base, work / "named", architectures=["LlamaForCausalLM"])
        arguments = ["-i", named, "-o", folder, "-p", "int4", "-e", "cpu", "-c", work / "cache"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", *arguments]
        subprocess.run([*builder, "--extra_options", "hf_token=false"], capture_output=True, check=True)
    return folder if folder.exists() else base


@click.command(help=__doc__)
@click.argument("routes", nargs=-1, required=True, type=click.Choice(ROUTES))
def main(routes: tuple[str, ...]) -> None:
    print(f"{'':<12}{'export':>17}{'first score':>20}")
    with tempfile.TemporaryDirectory() as name:
        base = Path(name) / "base"
        random_models.make("1B", base)
        for route in routes:
            with tempfile.TemporaryDirectory(dir=name) as work:
                bundle = Path(work) / "bundle"
                precision = "int8" if route == "int8" else "fp32"
                model = model_for(route, base, Path(work))
                exported = timed("export", model, bundle, "--precision", precision, "--tokenizer", TOKENIZER)
                scored = timed("score", bundle, "--text", TEXT, "--max-drift", "1")
            print(f"{route:<12}{exported}   {scored}", flush=True)


if __name__ == "__main__":
    main()
