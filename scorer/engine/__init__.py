"""Turns texts into scores: it tokenizes them, cuts windows, batches those, and runs the model."""

from ..exporter import FIRST_RULES, ModelError, TokenIds
from .backends.devices import Device
from .columns import INPUT_COLUMNS, PER_TOKEN_SCHEMA, SIGNALS_SCHEMA, as_documents
from .pools import split_into_pools
from .protocols import Protocol, protocol_named
from .scorer import Scorer, int8_speedup, possible_precisions
from .windows import Windowing

__all__ = [
    "FIRST_RULES",
    "INPUT_COLUMNS",
    "PER_TOKEN_SCHEMA",
    "SIGNALS_SCHEMA",
    "Device",
    "ModelError",
    "Protocol",
    "Scorer",
    "TokenIds",
    "Windowing",
    "as_documents",
    "int8_speedup",
    "possible_precisions",
    "protocol_named",
    "split_into_pools",
]
