"""Checkpoints to bundles: an ONNX graph that returns log-probabilities, with its tokenizer."""

from .allowance import allowed_cpus, free_memory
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
from .cache import export, load_bundle, received_bundle
from .cache_files import remembered
from .ceiling import stock_product
from .coverage import Coverage, spells_any_text
from .errors import ModelError
from .probe import Probe, mean_error
from .progress import waiting
from .runtime import session_options
from .smallest import smallest_graph
from .spelling import Spelling
from .start_token import start_of_first_format
from .tokenizer import Ids, Tokenizer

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
