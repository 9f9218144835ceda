"""Phi-3 and Phi-4: fused projections, and LongRoPE, which turns a long window otherwise than a short one."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, pairwise

from ..checkpoint.config import Config
from ..decoder import Linear
from .common import Plan
from .llama_like import Tensors, architecture, assemble
from .rotary import SCALINGS, longrope, read_rotary

_SCALINGS = {"default": SCALINGS["default"], "longrope": longrope, "su": longrope, "yarn": longrope}


class _Fused(Tensors):
    def qkv(self, bias: bool) -> Iterable[Linear]:
        heads = self.shape.heads, self.shape.kv_heads, self.shape.kv_heads
        return self._parts("self_attn.qkv_proj", [count * self.shape.head_size for count in heads])

    def gate_and_up(self, bias: bool) -> Iterable[Linear]:
        return self._parts("mlp.gate_up_proj", [self.shape.mlp_width] * 2)

    def _parts(self, name: str, sizes: list[int]) -> Iterable[Linear]:
        whole = self.linear(name, sum(sizes))
        return (whole.rows(slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0)))


def plan(config: Config) -> Plan:
    shape = architecture(config, vocabulary=32064, context=4096, width=3072, mlp_width=8192, epsilon=1e-5)
    extended = replace(shape, long_from=config.size("original_max_position_embeddings", 4096))
    base, share = config.get("rope_theta", 1e4), config.get("partial_rotary_factor", 1.0)
    rotary = read_rotary(config, extended, base, share, _SCALINGS)
    window = config.size("sliding_window", 0) if "sliding_window" in config else None
    for key in ("attention_bias", "mlp_bias", "lm_head_bias"):
        config.require(key, False)
    for key in ("full_attn_mod", "interpolate_factor"):
        config.require(key, 1)
    shape = extended if rotary.long_frequencies else shape
    return assemble(config, shape, lambda tensors, _: tensors.layer(rotary, window), kind=_Fused)
