"""Files to Arrow batches of documents."""

from .applicability import check_options
from .checksums import Choice, MarkSums, are_set, in_bitmap, label_marks, reread, text_marks, was_touched
from .columns import find_column, listed
from .discovery import find_inputs
from .documents import KEPT, document_schema
from .inputs import Input, each_input
from .labels import as_strings, kept_types
from .listing import is_url
from .names import is_compressed
from .patterns import as_patterns
from .reader import check_inputs, copy_records, pieces
from .reading import Reading
from .records import MAX_DOCUMENT, Garbled, Indices, Unreadable
from .survey import PLACE_BYTES, PLACES, SURVEY_BYTES, survey
from .text_sample import TextSample
from .twins import check_twins

__all__ = [
    "KEPT",
    "MAX_DOCUMENT",
    "PLACES",
    "PLACE_BYTES",
    "SURVEY_BYTES",
    "Choice",
    "Garbled",
    "Indices",
    "Input",
    "MarkSums",
    "Reading",
    "TextSample",
    "Unreadable",
    "are_set",
    "as_patterns",
    "as_strings",
    "check_inputs",
    "check_options",
    "check_twins",
    "copy_records",
    "document_schema",
    "each_input",
    "find_column",
    "find_inputs",
    "in_bitmap",
    "is_compressed",
    "is_url",
    "kept_types",
    "label_marks",
    "listed",
    "pieces",
    "reread",
    "survey",
    "text_marks",
    "was_touched",
]
