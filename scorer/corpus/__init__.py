"""Files to Arrow batches of documents."""

from .applicability import check_options
from .checksums import Choice, MarkSums, are_set, in_bitmap, label_marks, reread, text_marks, was_touched
from .columns import as_strings, find_column, kept_types, listed
from .documents import KEPT, document_schema
from .inputs.discovery import find_inputs
from .inputs.duplicates import check_twins
from .inputs.input import Input, each_input
from .inputs.listing import is_url
from .inputs.patterns import as_patterns
from .io.suffixes import is_compressed
from .reader import check_inputs, copy_records, pieces
from .reading import Reading
from .records import MAX_DOCUMENT, Garbled, Indices, Unreadable
from .text_sample import PLACE_BYTES, PLACES, SURVEY_BYTES, TextSample, survey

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
