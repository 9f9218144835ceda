"""Texts to scores."""

from ..exporter import FIRST_RULES, Ids, ModelError
from .backends.devices import Device
from .columns import TAKEN, as_documents
from .drift import Drift
from .per_token import PER_TOKEN, SIGNALS
from .pools import regroup
from .precisions import int8_speedup, possible_precisions
from .protocols import Protocol, protocol_named
from .scorer import Scorer
from .windows import Windowing

__all__ = [
    "FIRST_RULES",
    "PER_TOKEN",
    "SIGNALS",
    "TAKEN",
    "Device",
    "Drift",
    "Ids",
    "ModelError",
    "Protocol",
    "Scorer",
    "Windowing",
    "as_documents",
    "int8_speedup",
    "possible_precisions",
    "protocol_named",
    "regroup",
]
