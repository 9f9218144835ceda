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
    BundleManifest,
    is_bundle,
)
from .cache import cached_bytes
from .errors import ModelError
from .graph.device_tests import device_test_graph, stock_matmul
from .probe import Probe, mean_error
from .progress import show_elapsed
from .runtime import allowed_cpus, free_memory, session_options
from .tokenizer.codec import TokenDecoder, TokenIds, Tokenizer
from .tokenizer.start_token import start_of_first_format
from .tokenizer.unknown_text import UnknownTextFinder, encodes_any_text

__all__ = [
    "FIRST_RULES",
    "FUSED_DOMAIN",
    "FUSED_VERSION",
    "LANES",
    "PRECISIONS",
    "RULES",
    "STOP_INPUT",
    "Bundle",
    "BundleManifest",
    "ModelError",
    "Probe",
    "TokenDecoder",
    "TokenIds",
    "Tokenizer",
    "UnknownTextFinder",
    "allowed_cpus",
    "cached_bytes",
    "device_test_graph",
    "encodes_any_text",
    "export",
    "free_memory",
    "is_bundle",
    "load_bundle",
    "mean_error",
    "received_bundle",
    "session_options",
    "show_elapsed",
    "start_of_first_format",
    "stock_matmul",
]
