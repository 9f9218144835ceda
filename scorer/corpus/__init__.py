"""Files to Arrow batches of documents."""

from .checksums import (
    ChecksumTotals,
    RowFilter,
    are_set,
    in_bitmap,
    label_checksums,
    reread,
    text_checksums,
    was_touched,
)
from .columns import as_strings, find_column, kept_types, list_names
from .documents import KEPT_PREFIX, document_schema
from .inputs.discovery import find_inputs
from .inputs.duplicates import refuse_duplicate_files
from .inputs.input import Input, map_inputs
from .inputs.listing import is_url
from .inputs.patterns import as_patterns
from .io.suffixes import is_compressed
from .reader import check_inputs, copy_records, read_chunks
from .records import MAX_DOCUMENT_BYTES, CorruptDataError, Indices, UnreadableError
from .text_sample import BYTES_PER_PLACE, SAMPLE_PLACES, SAMPLE_READ_BYTES, TextSample, sample_corpus

__all__ = [
    "BYTES_PER_PLACE",
    "KEPT_PREFIX",
    "MAX_DOCUMENT_BYTES",
    "SAMPLE_PLACES",
    "SAMPLE_READ_BYTES",
    "ChecksumTotals",
    "CorruptDataError",
    "Indices",
    "Input",
    "RowFilter",
    "TextSample",
    "UnreadableError",
    "are_set",
    "as_patterns",
    "as_strings",
    "check_inputs",
    "copy_records",
    "document_schema",
    "find_column",
    "find_inputs",
    "in_bitmap",
    "is_compressed",
    "is_url",
    "kept_types",
    "label_checksums",
    "list_names",
    "map_inputs",
    "read_chunks",
    "refuse_duplicate_files",
    "reread",
    "sample_corpus",
    "text_checksums",
    "was_touched",
]
