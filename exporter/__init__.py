"""Checkpoints to bundles: an ONNX graph that returns log-probabilities, with its tokenizer."""

from .bundle import Bundle, Manifest, is_bundle
from .cache import bundle_key, export, load_bundle, received_bundle
from .ceiling import matmul_ceiling
from .errors import ModelError
from .runtime import allowed_cpus, session_options
from .tokenizer import Ids, Tokenizer

__all__ = [
    "Bundle",
    "Ids",
    "Manifest",
    "ModelError",
    "Tokenizer",
    "allowed_cpus",
    "bundle_key",
    "export",
    "is_bundle",
    "load_bundle",
    "matmul_ceiling",
    "received_bundle",
    "session_options",
]
