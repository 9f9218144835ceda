"""OLMo 3: OLMo 2 with a sliding window in most layers, and rotary positions of their own in the others."""

from dataclasses import replace

from ..checkpoint.config import Config
from ..decoder import Architecture, Rotary
from .common import ModelSpec
from .llama_like import read_windows
from .olmo2 import read_olmo
from .rotary import read_rotary, rotary_by_layer_type

_BASE = 5e5


def read_spec(config: Config) -> ModelSpec:
    """Reads an Olmo3Config."""
    model = read_olmo(config)
    sliding = [(index + 1) % 4 > 0 for index in range(model.arch.depth)]
    windows = read_windows(config, config.positive("sliding_window", 4096), sliding)
    local_rotary, global_rotary = _read_rotaries(config, model.arch)
    rotaries = [local_rotary if window else global_rotary for window in windows]
    return replace(model, windows=windows, rotaries=rotaries).spec(config)


def _read_rotaries(config: Config, arch: Architecture) -> tuple[Rotary, Rotary]:
    """Returns the rotary positions of the sliding layers and of the full ones, as transformers 5 reads them.

    That gives the top-level `rope_scaling` to the full layers alone.
    """
    rope = rotary_by_layer_type(config, _BASE)
    scaling = config.get("rope_scaling", dict[str, object]())
    # transformers 5 would drop each of these settings, and score another model than the one that was trained.
    if "rope_theta" not in rope.section("sliding_attention"):
        config.require("rope_theta", _BASE)
    if scaling and "rope_type" not in scaling:
        config.note_unimplemented("rope_scaling", "a scaling that is named by rope_type")
    local_section = rope.section("sliding_attention")
    global_section = rope.section("full_attention", **scaling)
    for section in (local_section, global_section):
        section.require("truncate", True)
    global_base = config.get("rope_theta", _BASE)
    return read_rotary(local_section, arch, _BASE), read_rotary(global_section, arch, global_base)
