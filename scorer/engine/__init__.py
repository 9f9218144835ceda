"""Texts to scores."""

from ..exporter import FIRST_RULES, Ids, ModelError
from .backends.devices import Device
from .capacity import ceiling, int8_speedup, possible_precisions
from .columns import TAKEN, as_documents
from .drift import Drift
from .per_token import PER_TOKEN, SIGNALS
from .pools import regroup
from .protocols import Protocol, protocol_named
from .scorer import Scorer
from .shipping import Shipment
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
    "Shipment",
    "Windowing",
    "as_documents",
    "ceiling",
    "int8_speedup",
    "possible_precisions",
    "protocol_named",
    "regroup",
]
