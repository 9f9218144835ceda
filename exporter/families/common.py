"""What all families share."""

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
class ModelSpec:
    """What a config says of a model, and how to load its weights. `Weights` explains the two patterns."""

    arch: Architecture
    load: Callable[[Weights], Decoder]
    prefix: str
    unused: str | None = None


def head_size(config: Config, width: int, heads: int, heads_key: str) -> int:
    """Returns width / heads. Raises ModelError, which names `heads_key`, if that is not a whole number."""
    if width % heads:
        raise config.refusal(heads_key, f"that does not divide the width {width}")
    return width // heads
