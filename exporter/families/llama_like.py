"""The config keys and tensor names of Llama, from which most later families differ in a few."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Activation, Architecture, Decoder, Layer, Linear, Norm, Rotary
from .common import ACTIVATIONS, ModelSpec
from .rotary import read_rotary, rotary_section

_NORMS = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}


def read_architecture(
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
    """Returns a model's sizes. The keywords are the family's defaults, which a saved config may leave out."""
    width = config.positive("hidden_size", width)
    heads = config.positive("num_attention_heads", heads)
    kv_heads = config.optional("num_key_value_heads", kv_heads or heads) or heads
    if heads % kv_heads:
        raise config.refusal("num_key_value_heads", f"that does not divide the {heads} attention heads")
    return Architecture(
        vocabulary=config.positive("vocab_size", vocabulary),
        context=config.positive("max_position_embeddings", context),
        width=width,
        depth=config.positive("num_hidden_layers", depth),
        heads=heads,
        kv_heads=kv_heads,
        head_size=config.positive("head_dim", head_size or width // heads),
        mlp_width=config.positive("intermediate_size", mlp_width),
        activation=activation or config.choice("hidden_act", "silu", ACTIVATIONS),
        norm="rms",
        norm_epsilon=config.get("rms_norm_eps", epsilon),
        gated=True,
    )


def read_windows(config: Config, window: int | None, sliding: Sequence[bool]) -> list[int | None]:
    """Returns each layer's window. `sliding` is the family's pattern, for a config without `layer_types`."""
    if "layer_types" in config:
        layer_types = config.list_of("layer_types", len(sliding), str)
        if set(layer_types) - {"full_attention", "sliding_attention"}:
            config.note_unimplemented("layer_types", "full_attention and sliding_attention")
        sliding = [layer_type == "sliding_attention" for layer_type in layer_types]
    return [window if is_sliding else None for is_sliding in sliding]


@dataclass(frozen=True)
class LlamaLike:
    """How a model differs from the plainest Llama. Tensors' names are those within a layer."""

    arch: Architecture
    windows: Sequence[int | None] = ()  # [depth]; by default no layer has a sliding window.
    rotaries: Sequence[Rotary | None] = ()  # [depth]; by default all are as Llama reads them.
    attention_bias: bool = False
    qkv_bias: bool = False  # Unlike `attention_bias`, this leaves out o_proj.
    mlp_bias: bool = False
    norms: Mapping[str, str] = field(default_factory=_NORMS.copy)  # It names a tensor for a field of `Layer`.
    qk_norm_widths: tuple[int, int] | None = None  # The model has a q_norm and a k_norm of these widths.
    norms_less_one: bool = False  # A norm's weight is its gain less one.
    fused_qkv: str | None = None  # This tensor holds the three projections, one after another.
    fused_gate_up: str | None = None

    def spec(self, config: Config, tied: bool = False) -> ModelSpec:
        """Returns the model's spec. `tied` is the family's default for `tie_word_embeddings`."""
        arch = self.arch
        rotaries = self.rotaries
        if not rotaries:
            rotaries = [read_rotary(rotary_section(config), arch, config.get("rope_theta", 1e4))] * arch.depth
        tied = config.get("tie_word_embeddings", tied)

        def load(weights: Weights) -> Decoder:
            source, output = weights.embeddings("embed_tokens.weight", "lm_head.weight", arch, tied)
            final_norm = self._norm(weights, "norm", arch.width)
            return Decoder(arch, source, partial(self._layer, weights, rotaries), final_norm, output)

        return ModelSpec(arch, load, prefix=r"model\.")

    def _layer(self, weights: Weights, rotaries: Sequence[Rotary | None], index: int) -> Layer:
        arch = self.arch
        prefix = f"layers.{index}."
        fields = self._attention(weights, index)
        sizes = {"mlp.gate_proj": arch.mlp_width, "mlp.up_proj": arch.mlp_width}
        gate, up = self._projections(weights, prefix, sizes, self.fused_gate_up, self.mlp_bias)
        down = weights.linear(prefix + "mlp.down_proj", arch.width, arch.mlp_width, bias=self.mlp_bias)
        fields |= {role: self._norm(weights, prefix + name, arch.width) for role, name in self.norms.items()}
        window = self.windows[index] if self.windows else None
        return Layer(up=up, down=down, gate=gate, rotary=rotaries[index], window=window, **fields)

    def _attention(self, weights: Weights, index: int) -> dict[str, Any]:
        """Returns the fields of `Layer` that hold attention's weights."""
        arch = self.arch
        prefix = f"layers.{index}."
        q_width = arch.heads * arch.head_size
        kv_width = arch.kv_heads * arch.head_size
        sizes = {"self_attn.q_proj": q_width, "self_attn.k_proj": kv_width, "self_attn.v_proj": kv_width}
        bias = self.attention_bias or self.qkv_bias
        query, key, value = self._projections(weights, prefix, sizes, self.fused_qkv, bias)
        out = weights.linear(prefix + "self_attn.o_proj", arch.width, q_width, bias=self.attention_bias)
        fields: dict[str, Any] = {"query": query, "key": key, "value": value, "attention_out": out}
        if self.qk_norm_widths:
            fields["query_norm"] = self._norm(weights, prefix + "self_attn.q_norm", self.qk_norm_widths[0])
            fields["key_norm"] = self._norm(weights, prefix + "self_attn.k_norm", self.qk_norm_widths[1])
        return fields

    def _projections(
        self, weights: Weights, prefix: str, sizes: dict[str, int], fused: str | None, bias: bool
    ) -> Iterable[Linear]:
        width = self.arch.width
        if fused is None:
            return [weights.linear(prefix + name, sizes[name], width, bias=bias) for name in sizes]
        whole = weights.linear(prefix + fused, sum(sizes.values()), width, bias=bias)
        return [whole.rows(slice(*ends)) for ends in pairwise(accumulate(sizes.values(), initial=0))]

    def _norm(self, weights: Weights, name: str, width: int) -> Norm:
        norm = weights.norm(name, width, bias=False)
        return Norm(norm.gain + 1) if self.norms_less_one else norm
