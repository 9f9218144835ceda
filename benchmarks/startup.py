"""Times whole processes, in alternating rounds: an export, and scoring one sentence from the cache."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import click
from harness import WORK, measure, python

SENTENCE = "How long does it take to score one sentence?"

TRANSFORMERS = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
ids = AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt").input_ids
with torch.inference_mode():
    print(AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)(ids, labels=ids).loss)
"""
OPTIMUM = """
import sys
from optimum.exporters.onnx import main_export
main_export(sys.argv[1], sys.argv[2], task="text-generation", do_validation=False)
"""


@click.command(help=__doc__)
@click.argument("model")
@click.option("--rounds", default=3, show_default=True, help="The number of timed rounds.")
def main(model: str, rounds: int) -> None:
    fastppl = sys.executable, "-m", "fastppl"
    measure(*fastppl, "score", model, "--text", SENTENCE)  # This downloads, and fills the cache.
    seconds = defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(dir=WORK) as name:
            folder = Path(name)
            empty_cache = "env", f"FASTPPL_CACHE={folder / 'cache'}"
            commands = {
                "export, fastppl fp32": (*empty_cache, *fastppl, "export", model, folder / "fp32"),
                "export, optimum": (python("optimum"), "-c", OPTIMUM, model, folder / "optimum"),
                "export, fastppl int8": (*fastppl, "export", model, folder / "int8", "--precision", "int8"),
                "start-up, fastppl": (*fastppl, "score", model, "--text", SENTENCE),
                "start-up, transformers": (python("transformers"), "-c", TRANSFORMERS, model, SENTENCE),
            }
            for label, command in commands.items():
                seconds[label].append(measure(*command))
    for label, times in seconds.items():
        print(f"{label:<24}{median(times):>6.1f} s  ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
