"""What the families share."""

from collections.abc import Callable
from dataclasses import dataclass

from ..config import Config
from ..decoder import Activation, Architecture, Decoder, Rotary
from ..weights import Weights

ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclass(frozen=True)
class Plan:
    """A config that was understood, waiting for its weights."""

    architecture: Architecture
    prefix: str
    load: Callable[[Weights], Decoder]


def head_size(config: Config, width: int, heads: int, heads_key: str) -> int:
    if width % heads:
        raise config.refusal(heads_key, f"that does not divide the width {width}")
    return width // heads


def rotary(config: Config, size: int, base: float, share: float | None = None) -> Rotary:
    """Applies the nested settings (transformers 5) over the top-level ones (transformers 4).

    `share` is the part of each head that turns; None where the family always turns it whole.
    """
    for key in ("rope_scaling", "rope_parameters"):
        nested = config.section(key)
        nested.require("rope_type", "default")
        nested.require("type", "default")
        base = nested.get("rope_theta", float(base))
        if share is not None:
            share = nested.get("partial_rotary_factor", float(share))
        nested.finish()
    dims = size if share is None else int(size * share)
    if dims % 2 or not 0 < dims <= size:
        raise config.refusal("model_type", f"rotary positions on {dims} of {size} channels cannot work")
    return Rotary(dims, base)
