"""The config keys and tensor names of Llama, from which most later families differ in a few."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Activation, Architecture, Decoder, Layer, Linear, Norm, Rotary
from .common import ACTIVATIONS, Plan


def architecture(
    config: Config,
    *,
    vocabulary: int,
    context: int,
    width: int = 4096,
    depth: int = 32,
    heads: int = 32,
    kv_heads: int | None = None,
    head_size: int | None = None,
    mlp_width: int = 11008,
    epsilon: float = 1e-6,
    activation: Activation | None = None,
) -> Architecture:
    """The keywords are the family's defaults, which a saved config may leave out."""
    width, heads = config.size("hidden_size", width), config.size("num_attention_heads", heads)
    kv_heads = config.unless_null("num_key_value_heads", kv_heads or heads) or heads
    if heads % kv_heads:
        raise config.refusal("num_key_value_heads", f"that does not divide the {heads} attention heads")
    return Architecture(
        vocabulary=config.size("vocab_size", vocabulary),
        context=config.size("max_position_embeddings", context),
        width=width,
        depth=config.size("num_hidden_layers", depth),
        heads=heads,
        kv_heads=kv_heads,
        head_size=config.size("head_dim", head_size or width // heads),
        mlp_width=config.size("intermediate_size", mlp_width),
        activation=activation or config.choice("hidden_act", "silu", ACTIVATIONS),
        norm="rms",
        norm_epsilon=config.get("rms_norm_eps", epsilon),
        gated=True,
    )


def windows(config: Config, window: int | None, sliding: Iterable[bool]) -> list[int | None]:
    """Each layer's window. `sliding` is the family's pattern, for a config that does not list its layers."""
    sliding = list(sliding)
    if "layer_types" in config:
        types = config.each("layer_types", len(sliding), str)
        if set(types) - {"full_attention", "sliding_attention"}:
            raise config.refusal("layer_types", "fastppl implements full_attention and sliding_attention")
        sliding = [each == "sliding_attention" for each in types]
    return [window if each else None for each in sliding]


@dataclass(frozen=True)
class Tensors:
    """Those whose names begin with `prefix`."""

    weights: Weights
    shape: Architecture
    prefix: str = ""

    def of_layer(self, index: int) -> Self:
        return type(self)(self.weights, self.shape, f"layers.{index}.")

    def norm(self, name: str, width: int | None = None) -> Norm:
        return self.weights.norm(self.prefix + name, width or self.shape.width, bias=False)

    def linear(self, name: str, outputs: int, inputs: int | None = None, bias: bool = False) -> Linear:
        return self.weights.linear(self.prefix + name, outputs, inputs or self.shape.width, bias=bias)

    def qkv(self, bias: bool) -> Iterable[Linear]:
        heads = {"q": self.shape.heads, "k": self.shape.kv_heads, "v": self.shape.kv_heads}
        size = self.shape.head_size
        return (self.linear(f"self_attn.{x}_proj", n * size, bias=bias) for x, n in heads.items())

    def gate_and_up(self, bias: bool) -> Iterable[Linear]:
        return (self.linear(f"mlp.{x}_proj", self.shape.mlp_width, bias=bias) for x in ("gate", "up"))

    def layer(
        self,
        rotary: Rotary | None,
        window: int | None = None,
        *,
        qkv_bias: bool = False,
        out_bias: bool = False,
        mlp_bias: bool = False,
        norms: tuple[str, str] | None = ("input_layernorm", "post_attention_layernorm"),
    ) -> Layer:
        """`norms` names those before the attention and before the MLP."""
        shape = self.shape
        (query, key, value), (gate, up) = self.qkv(qkv_bias), self.gate_and_up(mlp_bias)
        return Layer(
            attention_norm=self.norm(norms[0]) if norms else None,
            query=query,
            key=key,
            value=value,
            attention_out=self.linear("self_attn.o_proj", shape.width, len(query.weight), out_bias),
            mlp_norm=self.norm(norms[1]) if norms else None,
            gate=gate,
            up=up,
            down=self.linear("mlp.down_proj", shape.width, shape.mlp_width, mlp_bias),
            rotary=rotary,
            window=window,
        )


def assemble(
    config: Config,
    shape: Architecture,
    layer: Callable[[Tensors, int], Layer],
    tied: bool = False,
    kind: type[Tensors] = Tensors,
) -> Plan:
    tied = config.get("tie_word_embeddings", tied)

    def load(weights: Weights) -> Decoder:
        tensors, table = kind(weights, shape), (shape.vocabulary, shape.width)
        source, output = weights.embeddings("embed_tokens.weight", "lm_head.weight", table, tied)
        return Decoder(
            shape, source, lambda at: layer(tensors.of_layer(at), at), tensors.norm("norm"), output
        )

    return Plan(shape, r"model\.", load)
