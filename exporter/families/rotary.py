"""Reads rotary positions and their scaling, as transformers 4 and 5 write them.

Frequencies are rounded to float32 at each step, as in training: a last bit is 1e-4 rad at position 2,000.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..checkpoint.config import Config
from ..decoder import Architecture, Array, Rotary

_ONE = np.float32(1)


class Unscaled(NamedTuple):
    """Rotary positions before a scaling extends their context from `original` to `context` tokens."""

    base: float
    periods: Array  # [pairs of channels], in positions for each radian
    context: int
    original: int


Scaling = Callable[[Config, Unscaled], Rotary]


def _default(settings: Config, plain: Unscaled) -> Rotary:
    return Rotary(tuple(_ONE / plain.periods))


def _linear(settings: Config, plain: Unscaled) -> Rotary:
    return Rotary(tuple(_ONE / plain.periods / settings.positive("factor", 0.0)))


def _llama3(settings: Config, plain: Unscaled) -> Rotary:
    """Channels that cycle often within the original context stay, slow ones slow down, and the rest blend."""
    factor = settings.positive("factor", 0.0)
    low = settings.positive("low_freq_factor", 0.0)
    high = settings.positive("high_freq_factor", 0.0)
    frequencies = _ONE / plain.periods
    cycles = plain.original / (2 * math.pi / frequencies)
    kept = ((cycles - low) / (high - low)).clip(0, 1) if high > low else (cycles >= low).astype(np.float32)
    return Rotary(tuple((1 - kept) * frequencies / factor + kept * frequencies))


def _yarn(settings: Config, plain: Unscaled) -> Rotary:
    factor = settings.positive("factor", plain.context / plain.original)
    pairs = len(plain.periods)

    def pair_with_cycles(cycles: float) -> float:
        return pairs * math.log(plain.original / (2 * math.pi * cycles)) / math.log(plain.base)

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = max(pair_with_cycles(settings.positive("beta_fast", 32.0)), 0)
    last = min(pair_with_cycles(settings.positive("beta_slow", 1.0)), 2 * pairs - 1)
    if settings.get("truncate", True):
        first = math.floor(first)
        last = math.ceil(last)
    kept = 1 - ((np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001)).clip(0, 1)
    mscale = settings.get("mscale", 0.0)
    mscale_all_dim = settings.get("mscale_all_dim", 0.0)
    default_gain = gain(mscale) / gain(mscale_all_dim) if mscale and mscale_all_dim else gain(1)
    frequencies = _ONE / (factor * plain.periods) * (1 - kept) + _ONE / plain.periods * kept
    return Rotary(tuple(frequencies), settings.positive("attention_factor", default_gain))


def longrope(settings: Config, plain: Unscaled) -> Rotary:
    """Applies LongRoPE, which has a factor for each pair of channels, in short windows and in long ones."""
    pairs = len(plain.periods)
    factors = [settings.list_of(key, pairs, (int, float)) for key in ("short_factor", "long_factor")]
    short, long = map(tuple, _ONE / (np.array(factors, np.float32) * plain.periods))
    factor = max(settings.positive("factor", plain.context / plain.original), 1)
    gain = math.sqrt(1 + math.log(factor) / math.log(plain.original))
    return Rotary(short, settings.positive("attention_factor", gain), long)


SCALINGS: dict[str, Scaling] = {
    "default": _default,
    "dynamic": _default,  # It acts only past the declared context, where no window reaches.
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
}


def rotary_section(
    config: Config, default: Mapping[str, object] | None = None, whole_heads: bool = True
) -> Config:
    """Returns the section of a config that holds its rotary settings.

    A family may have a `default` one, and may rotate `whole_heads` or only a share of each.
    """
    key = "rope_scaling" if config.get("rope_scaling", {}) else "rope_parameters"
    overrides = dict(default) if default and key not in config else {}
    scaling = _scaling_name(config.section(key, **overrides))
    if whole_heads and scaling != "default":
        config.require("partial_rotary_factor", 1)
    original = config.optional("original_max_position_embeddings", 0)
    if original and scaling not in ("default", "dynamic", "linear"):  # The top level then has precedence.
        overrides["original_max_position_embeddings"] = original
    return config.section(key, **overrides)


def rotary_by_layer_type(config: Config, base: float) -> Config:
    """Returns `rope_parameters` where that has a section for each layer type, and the default `base`.

    transformers 5 drops what stands beside those sections, and so scores another model than was trained.
    """
    rope = config.section("rope_parameters")
    if _scaling_name(rope) != "default" or rope.get("rope_theta", base) != base:
        config.note_unimplemented("rope_parameters", "those under sliding_attention and full_attention")
    return rope


def _scaling_key(settings: Config) -> str:
    return "rope_type" if "rope_type" in settings else "type"


def _scaling_name(settings: Config) -> str:
    return settings.get(_scaling_key(settings), "default")


def read_rotary(
    settings: Config,
    arch: Architecture,
    base: float,
    share: float | None = None,
    scalings: Mapping[str, Scaling] = SCALINGS,
) -> Rotary:
    """Reads one section of rotary settings, which may override the top-level `base` and `share`.

    `share` is the part of each head that is rotated. It is None where a family rotates each head whole.
    """
    base = settings.positive("rope_theta", float(base))
    scaling = settings.choice(_scaling_key(settings), "default", scalings)
    dims = arch.head_size
    if share is not None:
        dims = int(arch.head_size * settings.get("partial_rotary_factor", float(share)))
    elif scaling is not _default:  # Even in such a family, transformers' scalings read the share.
        settings.require("partial_rotary_factor", 1)
    if dims % 2 or not 0 < dims <= arch.head_size:
        reason = f"rotary positions on {dims} of {arch.head_size} channels cannot work"
        raise settings.refusal("partial_rotary_factor", reason)
    exponents = np.arange(0, dims, 2, dtype=np.float32) / np.float32(dims)
    periods = (base ** exponents.astype(np.float64)).astype(np.float32)
    original = settings.positive("original_max_position_embeddings", arch.context)
    return scaling(settings, Unscaled(base, periods, arch.context, arch.long_from or original))
