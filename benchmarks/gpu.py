"""Checks fastppl's log-probabilities and speed on a GPU against PyTorch's, with models of random weights.

It downloads nothing, and needs PyTorch and transformers. PyTorch runs on CUDA where it can, and otherwise
gives the reference from the CPU and is not timed. The exit status is 1 if a log-probability is off.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import click
import harness  # noqa: F401  (turns telemetry off)
import numpy as np
import random_models
import torch
from transformers import AutoModelForCausalLM

from fastppl import Scorer
from fastppl.engine.batches import Batch
from fastppl.exporter import export

TOLERANCE = {"fp32": 1e-4, "fp16": 2e-2}  # These bound the mean error, in nats a token.
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def pytorch(folder: Path, precision: str) -> Callable[[np.ndarray], torch.Tensor]:
    """Returns a function from windows to PyTorch's log-probabilities.

    It has fused attention and GELU, no cache and no mask. Like fastppl, it normalizes in fp32 on the device.
    """
    options = {"activation_function": "gelu_pytorch_tanh"} if "gpt2" in folder.name else {}
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=DTYPES[precision], attn_implementation="sdpa", use_cache=False, **options
    ).to(TORCH_DEVICE)

    @torch.inference_mode()
    def log_probs(windows: np.ndarray) -> torch.Tensor:
        ids = torch.from_numpy(windows).to(TORCH_DEVICE)
        logits = model(ids[:, :-1]).logits.flatten(0, 1)
        return logits.log_softmax(-1, dtype=torch.float32).gather(1, ids[:, 1:].reshape(-1, 1))[:, 0]

    return log_probs


def seconds(work: Callable[[], object]) -> float:
    """Returns the time that one call of `work` takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def check(folder: Path, device: str, precision: str, window: int | None, tokens: int, rounds: int) -> bool:
    """Prints one model's error and speed, and tells whether the error is within the tolerance."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as bundle:
        exported = export(folder, bundle, device=device, precision=precision)
        scorer = Scorer(exported.folder, device=device, window=window)
    window = scorer.windowing.window
    random = np.random.default_rng(0)
    ids = random.integers(0, scorer.bundle.manifest.vocabulary, (2, window + 1))
    batch = Batch(ids[:, :-1].copy(), np.arange(2 * window), ids[:, 1:].ravel())
    ours = scorer._scheduler.open(1)[0].run(batch)
    errors = np.abs(ours - pytorch(folder, "fp32")(ids).cpu().numpy())
    line = f"{folder.name}, {precision} on {device}: error {errors.mean():.1e} (at most {errors.max():.1e})"

    windows = random.integers(33, 127, (max(tokens // window, 1), window + 1))
    texts = ["".join(map(chr, row[1:])) for row in windows]
    windows[:, 0] = random_models.START
    tools = [lambda: scorer.score(texts)]
    if TORCH_DEVICE == "cuda":
        peer = pytorch(folder, precision)

        def batched(size: int) -> Callable[[], float]:
            starts = range(0, len(windows), size)
            return lambda: sum(peer(windows[start : start + size]).sum() for start in starts).item()

        tools.append(min((batched(size) for size in (1, 1, 4, 8)), key=seconds))  # The first warms up.
    times = np.array([[seconds(tool) for tool in tools] for _ in range(rounds + 1)])[1:]
    line += f"; {len(texts) * window / median(times[:, 0]):,.0f} tokens/s"
    if len(tools) > 1:
        ratios = times[:, 1] / times[:, 0]
        line += f", {median(ratios):.2f}x PyTorch ({ratios.min():.2f} to {ratios.max():.2f})"
    print(line, flush=True)
    return bool(errors.mean() < TOLERANCE[precision])


@click.command(help=__doc__)
@click.option("--device", default="cuda", show_default=True, help="The device that fastppl runs on.")
@click.option(
    "--models", default="gpt2-sized,1B", show_default=True, help="The random models to try, by their names."
)
@click.option("--precision", default="fp32,fp16", show_default=True, help="The precisions to try.")
@click.option("--window", type=int, help="The window in tokens. The default is the model's own.")
@click.option("--tokens", default=131072, show_default=True, help="The number of tokens in a timed round.")
@click.option("--rounds", default=3, show_default=True, help="The number of timed rounds.")
def main(device: str, models: str, precision: str, window: int | None, tokens: int, rounds: int) -> None:
    passed = []
    for name in models.split(","):
        with tempfile.TemporaryDirectory() as work:
            folder = Path(work) / name
            random_models.make(name, folder)
            for dtype in precision.split(","):
                passed.append(check(folder, device, dtype, window, tokens, rounds))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
