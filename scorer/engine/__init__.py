"""Texts to scores."""

from .columns import TAKEN, as_documents
from .details import PER_TOKEN, SIGNALS
from .devices import Device
from .drift import Drift
from .pools import regroup
from .protocols import Protocol, protocol_named
from .scorer import Scorer
from .windows import Windowing

__all__ = [
    "PER_TOKEN",
    "SIGNALS",
    "TAKEN",
    "Device",
    "Drift",
    "Protocol",
    "Scorer",
    "Windowing",
    "as_documents",
    "protocol_named",
    "regroup",
]
