"""Writes and checks the graph of a model that is not native."""

from pathlib import Path

from ..bundle import Facts, graph_path
from ..errors import ModelError
from ..probe import Probe
from ..routes import Route
from ..tokenizer.encode import Tokenizer
from . import sizes
from .exported_graph import Original
from .replace_head import graft
from .verify import check, windows


def write_traced(
    route: Route,
    by_pytorch: list[Probe] | None,
    tokenizer: Tokenizer,
    device: str,
    window: int,
    work: Path,
    folder: Path,
) -> Facts:
    source = route.checkpoint
    original = Original(source.onnx_files or sorted(work.glob("model.onnx*")), source.name, work)
    vocabulary, context = original.vocabulary, sizes.context(source.config, window)
    rotary = source.config.get("rope_parameters") or source.config.get("rope_scaling") or {}
    switch = (
        (source.config | rotary).get("original_max_position_embeddings") if "long_factor" in rotary else None
    )
    if route.name == "onnx":  # What optimum is known to lose, where there is no PyTorch to show it.
        context = min(context, switch or context)
        if source.config.get("attn_logit_softcapping"):
            raise ModelError(
                f"optimum leaves the soft cap out of {source.name}'s attention. Score its checkpoint."
            )
    window = min(window, context)
    expected = by_pytorch or list(map(original.probe, windows(tokenizer.encode, vocabulary, window)))
    original.close()
    grafted = graft(original.model, original.logits, vocabulary, device, graph_path(folder, "fp32"))
    del original
    check(folder, expected, source.name, "PyTorch" if by_pytorch else "its own logits", optimize=True)
    return Facts(
        route=route.name,
        vocabulary=vocabulary,
        context=context,
        checked_window=window,
        long_from=switch,
        matmul_weights=grafted.matmul_weights,
        floats_per_token=32 * sizes.width(source.config) + 3 * vocabulary * grafted.whole_logits,
        floats_per_pair=3 * sizes.heads(source.config),
        whole_logits=grafted.whole_logits,
        probe=None if device == "cpu" else expected[0],
    )
