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
    base: float
    periods: Array  # positions to a radian, for each pair of channels
    context: int
    original: int  # the context before it was extended


Scaling = Callable[[Config, Unscaled], Rotary]


def _plain(settings: Config, plain: Unscaled) -> Rotary:
    return Rotary(tuple(_ONE / plain.periods))


def _dynamic(settings: Config, plain: Unscaled) -> Rotary:
    settings.ignore("factor")  # It acts only past the declared context, where no window reaches.
    return _plain(settings, plain)


def _linear(settings: Config, plain: Unscaled) -> Rotary:
    return Rotary(tuple(_ONE / plain.periods / settings.size("factor", 0.0)))


def _llama3(settings: Config, plain: Unscaled) -> Rotary:
    """Channels that turn often within the original context stay, slow ones slow down, and the rest blend."""
    factor, low, high = (settings.size(key, 0.0) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    frequencies = _ONE / plain.periods
    turns = plain.original / (2 * math.pi / frequencies)
    kept = ((turns - low) / (high - low)).clip(0, 1) if high > low else (turns >= low).astype(np.float32)
    return Rotary(tuple((1 - kept) * frequencies / factor + kept * frequencies))


def _yarn(settings: Config, plain: Unscaled) -> Rotary:
    factor, pairs = settings.size("factor", plain.context / plain.original), len(plain.periods)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(plain.original / (2 * math.pi * times)) / math.log(plain.base)

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = map(pair_that_turns, (settings.size("beta_fast", 32.0), settings.size("beta_slow", 1.0)))
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    kept = 1 - ((np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001)).clip(0, 1)
    over, under = settings.get("mscale", 0.0), settings.get("mscale_all_dim", 0.0)
    settings.ignore("finetuned")
    return Rotary(
        tuple(_ONE / (factor * plain.periods) * (1 - kept) + _ONE / plain.periods * kept),
        settings.size("attention_factor", gain(over) / gain(under) if over and under else gain(1)),
    )


def longrope(settings: Config, plain: Unscaled) -> Rotary:
    short, long = (
        tuple(_ONE / (np.array(settings.each(key, len(plain.periods), (int, float)), "f4") * plain.periods))
        for key in ("short_factor", "long_factor")
    )
    factor = max(settings.size("factor", plain.context / plain.original), 1)
    gain = math.sqrt(1 + math.log(factor) / math.log(plain.original))
    return Rotary(short, settings.size("attention_factor", gain), long)


SCALINGS: dict[str, Scaling] = {
    "default": _plain,
    "dynamic": _dynamic,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
}


def read_rotary(
    config: Config,
    shape: Architecture,
    base: float,
    share: float | None = None,
    scalings: Mapping[str, Scaling] = SCALINGS,
) -> Rotary:
    """`base` and `share` are the top-level settings. `share` is None where a family turns each head whole."""
    config.ignore("rope_scaling", "rope_parameters")
    settings = config.section("rope_scaling" if config.get("rope_scaling", {}) else "rope_parameters")
    return from_section(settings, shape, base, share, scalings)


def from_section(
    settings: Config,
    shape: Architecture,
    base: float,
    share: float | None = None,
    scalings: Mapping[str, Scaling] = SCALINGS,
) -> Rotary:
    base = settings.size("rope_theta", float(base))
    if share is None:
        settings.require("partial_rotary_factor", 1)
    dims = int(shape.head_size * settings.get("partial_rotary_factor", float(share or 1)))
    if dims % 2 or not 0 < dims <= shape.head_size:
        reason = f"rotary positions on {dims} of {shape.head_size} channels cannot work"
        raise settings.refusal("partial_rotary_factor", reason)
    exponents = np.arange(0, dims, 2, dtype=np.float32) / np.float32(dims)
    periods = (base ** exponents.astype(np.float64)).astype(np.float32)
    original = settings.size("original_max_position_embeddings", shape.context)
    settings.ignore("type")
    scaling = settings.choice("rope_type" if "rope_type" in settings else "type", "default", scalings)
    rotary = scaling(settings, Unscaled(base, periods, shape.context, shape.long_from or original))
    settings.finish()
    return rotary
