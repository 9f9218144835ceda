"""What all families share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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


def text_section(config: Config, tied: bool) -> Config:
    """Returns a multimodal config's text model. `tied` is the top level's default for its embeddings.

    transformers' multimodal class ties them as the top level says, and its text class as the section says.
    A head that was saved is used in any case, so they count as tied if either says so.
    """
    key = "tie_word_embeddings"
    is_tied = config.get(key, tied) or config.section("text_config").get(key, False)
    return config.section("text_config", tie_word_embeddings=is_tied)


def within_multimodal(spec: ModelSpec, *other_parts: str) -> ModelSpec:
    """Returns the spec of a text model that is saved together with the modules `other_parts`."""
    prefix = r"(model\.)?(language_model\.(model\.)?)?"
    return replace(spec, prefix=prefix, unused=rf"({'|'.join(other_parts)})\..*")


def head_size(config: Config, width: int, heads: int, heads_key: str) -> int:
    """Returns width / heads. Raises ModelError, which names `heads_key`, if that is not a whole number."""
    if width % heads:
        raise config.refusal(heads_key, f"that does not divide the width {width}")
    return width // heads
