"""Turns texts into scores: it tokenizes them, cuts windows, batches those, and runs the model."""

from .backends.devices import Device
from .columns import INPUT_COLUMNS, PER_TOKEN_SCHEMA, SIGNALS_SCHEMA, as_documents
from .pools import split_into_pools
from .protocols import PROTOCOLS, Protocol
from .scorer import Scorer, int8_speedup, possible_precisions
from .windows import Windowing

__all__ = [
    "INPUT_COLUMNS",
    "PER_TOKEN_SCHEMA",
    "PROTOCOLS",
    "SIGNALS_SCHEMA",
    "Device",
    "Protocol",
    "Scorer",
    "Windowing",
    "as_documents",
    "int8_speedup",
    "possible_precisions",
    "split_into_pools",
]
