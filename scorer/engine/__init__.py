"""Texts to scores."""

from ..exporter import FIRST_RULES, ModelError, TokenIds
from .backends.devices import Device
from .columns import INPUT_COLUMNS, as_documents
from .per_token import PER_TOKEN_SCHEMA, SIGNALS_SCHEMA
from .pools import split_into_pools
from .precisions import int8_speedup, possible_precisions
from .protocols import Protocol, protocol_named
from .scorer import Scorer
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
