"""Qwen3.5, dense: most layers have linear attention by the gated delta rule, and all gate attention's result.

Its rotary positions have three axes, for images. In a text all three are the token's position, so the keys
that share the channels among them, `mrope_section` and `mrope_interleaved`, have no effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from ..decoder import Activation, DeltaRule, DeltaSizes, Linear, OutputGate
from .common import ModelSpec, text_section, within_multimodal
from .llama_like import LlamaLike, read_architecture
from .rotary import read_rotary, rotary_section

_SILU: dict[str, Activation] = {"silu": "silu", "swish": "silu"}  # The convolution has this activation too.


def read_spec(config: Config) -> ModelSpec:
    """Reads a Qwen3_5TextConfig. Such a checkpoint may keep the names and tensors of a multimodal one."""
    arch = read_architecture(
        config,
        vocabulary=248320,
        context=32768,
        heads=16,
        kv_heads=4,
        head_size=256,
        mlp_width=12288,
        activation=config.choice("hidden_act", "silu", _SILU),
    )
    is_linear = _read_linear_layers(config, arch.depth)
    arch = replace(arch, gated_attention=True, delta=_read_delta_sizes(config, sum(is_linear)))
    share = config.optional("partial_rotary_factor", 0.25) or 1.0
    rope = rotary_section(config, whole_heads=False)
    rotary = read_rotary(rope, arch, config.get("rope_theta", 1e4), share)
    model = _Hybrid(
        arch,
        rotaries=[None if linear else rotary for linear in is_linear],
        attention_bias=config.get("attention_bias", False),
        norms_less_one=True,
        is_linear=is_linear,
        taps=config.positive("linear_conv_kernel_dim", 4),
    )
    return within_multimodal(model.spec(config), "visual", "mtp")  # mtp predicts further tokens ahead.


def read_multimodal_spec(config: Config) -> ModelSpec:
    """Reads a Qwen3_5Config, as which every size is published."""
    return read_spec(text_section(config, tied=False))


def _read_linear_layers(config: Config, depth: int) -> list[bool]:
    interval = config.positive("full_attention_interval", 4)
    if "layer_types" not in config:
        return [(index + 1) % interval > 0 for index in range(depth)]
    layer_types = config.list_of("layer_types", depth, str)
    if set(layer_types) - {"full_attention", "linear_attention"}:
        config.note_unimplemented("layer_types", "full_attention and linear_attention")
    return [layer_type == "linear_attention" for layer_type in layer_types]


def _read_delta_sizes(config: Config, layers: int) -> DeltaSizes:
    key_heads = config.positive("linear_num_key_heads", 16)
    value_heads = config.positive("linear_num_value_heads", 32)
    if value_heads % key_heads:
        raise config.refusal("linear_num_key_heads", f"that does not divide the {value_heads} value heads")
    key_size = config.positive("linear_key_head_dim", 128)
    return DeltaSizes(layers, key_heads, value_heads, key_size, config.positive("linear_value_head_dim", 128))


@dataclass(frozen=True, kw_only=True)
class _Hybrid(LlamaLike):
    is_linear: Sequence[bool]  # [depth]
    taps: int  # This many tokens go into a convolution.

    def _attention(self, weights: Weights, index: int) -> dict[str, Any]:
        if self.is_linear[index]:
            return self._linear_attention(weights, f"layers.{index}.linear_attn.")
        return self._full_attention(weights, f"layers.{index}.self_attn.")

    def _full_attention(self, weights: Weights, prefix: str) -> dict[str, Any]:
        arch = self.arch
        bias = self.attention_bias
        q_width = arch.heads * arch.head_size
        kv_width = arch.kv_heads * arch.head_size
        query_and_gate = weights.linear(prefix + "q_proj", 2 * q_width, arch.width, bias=bias)
        rows = np.arange(2 * q_width).reshape(arch.heads, 2, -1)  # A head's query and gate lie side by side.
        return {
            "query": query_and_gate.rows(rows[:, 0].ravel()),
            "output_gate": OutputGate(query_and_gate.rows(rows[:, 1].ravel()), "sigmoid"),
            "key": weights.linear(prefix + "k_proj", kv_width, arch.width, bias=bias),
            "value": weights.linear(prefix + "v_proj", kv_width, arch.width, bias=bias),
            "attention_out": weights.linear(prefix + "o_proj", arch.width, q_width, bias=bias),
            "query_norm": self._norm(weights, prefix + "q_norm", arch.head_size),
            "key_norm": self._norm(weights, prefix + "k_norm", arch.head_size),
        }

    def _linear_attention(self, weights: Weights, prefix: str) -> dict[str, Any]:
        sizes = self.arch.delta
        assert sizes is not None

        def projection(name: str, outputs: int) -> Linear:
            return weights.linear(prefix + name, outputs, self.arch.width, bias=False)

        key_width = sizes.key_heads * sizes.key_size
        value_width = sizes.value_heads * sizes.value_size
        channels = 2 * key_width + value_width
        parts = slice(key_width), slice(key_width, 2 * key_width), slice(2 * key_width, channels)
        query, key, value = map(projection("in_proj_qkv", channels).rows, parts)
        filters = weights.floats(prefix + "conv1d.weight", channels, 1, self.taps)
        rule = DeltaRule(
            key_heads=sizes.key_heads,
            filters=tuple(filters[part, 0].T.copy() for part in parts),
            decay=projection("in_proj_a", sizes.value_heads),
            beta=projection("in_proj_b", sizes.value_heads),
            decay_bias=weights.floats(prefix + "dt_bias", sizes.value_heads),
            decay_rate=np.exp(weights.floats(prefix + "A_log", sizes.value_heads)),
            norm=weights.norm(prefix + "norm", sizes.value_size, bias=False),  # This one's gain is whole.
        )
        return {
            "query": query,
            "key": key,
            "value": value,
            "delta_rule": rule,
            "output_gate": OutputGate(projection("in_proj_z", value_width), "silu"),
            "attention_out": weights.linear(prefix + "out_proj", self.arch.width, value_width, bias=False),
        }
