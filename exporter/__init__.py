"""Checkpoints to bundles: an ONNX graph that returns log-probabilities, with its tokenizer."""

from .bundle import Bundle, Manifest
from .cache import export, load_bundle
from .errors import ModelError
from .runtime import session_options

__all__ = ["Bundle", "Manifest", "ModelError", "export", "load_bundle", "session_options"]
