"""The GPU check: models of random weights, our log-probabilities against PyTorch's, and the speed of both.

It downloads nothing, and needs PyTorch and transformers. PyTorch runs on CUDA where it can, and otherwise
gives the reference from the CPU and is not timed. The status is 1 if a log-probability is off.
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

TOLERANCE = {"fp32": 1e-4, "fp16": 2e-2}  # Of the mean error, in nats a token.
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
PLACE = "cuda" if torch.cuda.is_available() else "cpu"


def pytorch(folder: Path, precision: str) -> Callable[[np.ndarray], torch.Tensor]:
    """With fused attention and GELU, no cache and no mask. It too normalizes in fp32, on the device."""
    options = {"activation_function": "gelu_pytorch_tanh"} if "gpt2" in folder.name else {}
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=DTYPES[precision], attn_implementation="sdpa", use_cache=False, **options
    ).to(PLACE)

    @torch.inference_mode()
    def log_probs(windows: np.ndarray) -> torch.Tensor:
        ids = torch.from_numpy(windows).to(PLACE)
        logits = model(ids[:, :-1]).logits.flatten(0, 1)
        return logits.log_softmax(-1, dtype=torch.float32).gather(1, ids[:, 1:].reshape(-1, 1))[:, 0]

    return log_probs


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def check(folder: Path, device: str, precision: str, window: int | None, tokens: int, rounds: int) -> bool:
    with tempfile.TemporaryDirectory(dir=folder.parent) as bundle:
        scorer = Scorer(
            export(folder, bundle, device=device, precision=precision).folder, device=device, window=window
        )
    window, random = scorer.windowing.window, np.random.default_rng(0)
    ids = random.integers(0, scorer.bundle.manifest.vocabulary, (2, window + 1))
    ours = scorer._streams.open(1)[0].run(
        Batch(ids[:, :-1].copy(), np.arange(2 * window), ids[:, 1:].ravel())
    )
    errors = np.abs(ours - pytorch(folder, "fp32")(ids).cpu().numpy())
    line = f"{folder.name}, {precision} on {device}: error {errors.mean():.1e} (at most {errors.max():.1e})"

    windows = random.integers(33, 127, (max(tokens // window, 1), window + 1))
    texts = ["".join(map(chr, row[1:])) for row in windows]
    windows[:, 0] = random_models.START
    tools = [lambda: scorer.score(texts)]
    if PLACE == "cuda":
        peer = pytorch(folder, precision)

        def batched(size: int) -> Callable[[], float]:
            return lambda: sum(
                peer(windows[at : at + size]).sum() for at in range(0, len(windows), size)
            ).item()

        tools.append(min((batched(size) for size in (1, 1, 4, 8)), key=seconds))  # The first warms up.
    times = np.array([[seconds(tool) for tool in tools] for _ in range(rounds + 1)])[1:]
    line += f"; {len(texts) * window / median(times[:, 0]):,.0f} tokens/s"
    if len(tools) > 1:
        ratios = times[:, 1] / times[:, 0]
        line += f", {median(ratios):.2f}x PyTorch ({ratios.min():.2f} to {ratios.max():.2f})"
    print(line, flush=True)
    return bool(errors.mean() < TOLERANCE[precision])


@click.command(help=__doc__)
@click.option("--device", default="cuda", show_default=True)
@click.option("--models", default="gpt2-sized,1B", show_default=True)
@click.option("--precision", default="fp32,fp16", show_default=True)
@click.option("--window", type=int)
@click.option("--tokens", default=131072, show_default=True, help="In a timed round.")
@click.option("--rounds", default=3, show_default=True)
def main(device: str, models: str, precision: str, window: int | None, tokens: int, rounds: int) -> None:
    passed = []
    for name in models.split(","):
        with tempfile.TemporaryDirectory() as work:
            random_models.make(name, folder := Path(work) / name)
            passed += [check(folder, device, each, window, tokens, rounds) for each in precision.split(",")]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
