"""Checkpoints to bundles: an ONNX graph that returns log-probabilities, with its tokenizer."""

from .allowance import allowed_cpus, free_memory
from .bundle import FUSED_DOMAIN, FUSED_VERSION, LANES, PRECISIONS, STOP_INPUT, Bundle, Manifest, is_bundle
from .cache import bundle_key, export, load_bundle, received_bundle
from .cache_files import remembered
from .ceiling import stock_product
from .errors import ModelError
from .probe import Probe, mean_error
from .progress import waiting
from .runtime import session_options
from .smallest import smallest_graph
from .spelling import Spelling
from .tokenizer import Ids, Tokenizer

__all__ = [
    "FUSED_DOMAIN",
    "FUSED_VERSION",
    "LANES",
    "PRECISIONS",
    "STOP_INPUT",
    "Bundle",
    "Ids",
    "Manifest",
    "ModelError",
    "Probe",
    "Spelling",
    "Tokenizer",
    "allowed_cpus",
    "bundle_key",
    "export",
    "free_memory",
    "is_bundle",
    "load_bundle",
    "mean_error",
    "received_bundle",
    "remembered",
    "session_options",
    "smallest_graph",
    "stock_product",
    "waiting",
]
