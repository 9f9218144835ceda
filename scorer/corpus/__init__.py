"""Files to Arrow batches of documents."""

from .discovery import find_inputs
from .documents import KEPT, document_schema
from .inputs import Input, each_input
from .listing import is_url
from .names import is_compressed
from .reader import check_inputs, kept_types, pieces
from .reading import Reading
from .records import Garbled, Unreadable
from .survey import survey

__all__ = [
    "KEPT",
    "Garbled",
    "Input",
    "Reading",
    "Unreadable",
    "check_inputs",
    "document_schema",
    "each_input",
    "find_inputs",
    "is_compressed",
    "is_url",
    "kept_types",
    "pieces",
    "survey",
]
