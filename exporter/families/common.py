"""What the families share."""

from collections.abc import Callable
from dataclasses import dataclass

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Activation, Architecture, Decoder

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
    prefix: str  # as for Weights
    load: Callable[[Weights], Decoder]
    unused: str | None = None


def head_size(config: Config, width: int, heads: int, heads_key: str) -> int:
    if width % heads:
        raise config.refusal(heads_key, f"that does not divide the width {width}")
    return width // heads
