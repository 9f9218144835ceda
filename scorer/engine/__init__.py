"""Texts to scores."""

from ..exporter import FIRST_RULES, Ids, ModelError
from .capacity import ceiling, int8_speedup, possible_precisions
from .columns import TAKEN, as_documents
from .details import PER_TOKEN, SIGNALS
from .devices import Device
from .drift import Drift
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
