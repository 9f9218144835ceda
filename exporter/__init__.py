"""Checkpoints to bundles: an ONNX graph that returns log-probabilities, with its tokenizer."""

from .api import export, load_bundle, received_bundle
from .bundle import (
    FIRST_RULES,
    FUSED_DOMAIN,
    FUSED_VERSION,
    LANES,
    PRECISIONS,
    RULES,
    STOP_INPUT,
    Bundle,
    Manifest,
    is_bundle,
)
from .cache import remembered
from .errors import ModelError
from .graph.device_tests import smallest_graph, stock_product
from .probe import Probe, mean_error
from .progress import waiting
from .runtime import allowed_cpus, free_memory, session_options
from .tokenizer.decode import Spelling
from .tokenizer.encode import Ids, Tokenizer
from .tokenizer.start_token import start_of_first_format
from .tokenizer.unknown_text import Coverage, spells_any_text

__all__ = [
    "FIRST_RULES",
    "FUSED_DOMAIN",
    "FUSED_VERSION",
    "LANES",
    "PRECISIONS",
    "RULES",
    "STOP_INPUT",
    "Bundle",
    "Coverage",
    "Ids",
    "Manifest",
    "ModelError",
    "Probe",
    "Spelling",
    "Tokenizer",
    "allowed_cpus",
    "export",
    "free_memory",
    "is_bundle",
    "load_bundle",
    "mean_error",
    "received_bundle",
    "remembered",
    "session_options",
    "smallest_graph",
    "spells_any_text",
    "start_of_first_format",
    "stock_product",
    "waiting",
]
