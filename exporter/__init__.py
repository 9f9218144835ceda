"""Exports a checkpoint as a bundle: an ONNX graph that returns log-probabilities, with its tokenizer.

`api.py` is the way in. `routes.py` sends a checkpoint of one of the `families/` to `native/`, and any other
to `traced/`. Both write their graphs with the blocks in `graph/`.
"""

from .api import export, load_bundle
from .bundle import Bundle
from .errors import ModelError

__all__ = ["Bundle", "ModelError", "export", "load_bundle"]
