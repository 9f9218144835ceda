"""Reads a corpus as Arrow batches of documents.

inputs/ finds the files, io/ decompresses and decodes their bytes, formats/ splits those into records, and
reader.py turns the records into documents. Imports run one way: from here to inputs/, formats/ and io/.
"""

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
from .documents import KEPT_PREFIX, as_strings, document_schema, kept_types
from .formats.columns import find_column, list_names
from .formats.records import MAX_DOCUMENT_BYTES, Indices
from .inputs.discovery import as_patterns, find_inputs
from .inputs.duplicates import refuse_duplicate_files
from .inputs.input import Input, map_inputs
from .inputs.urls import is_url
from .io.compression import is_compressed
from .io.errors import CorruptDataError, UnreadableError
from .reader import check_inputs, copy_records, read_chunks
from .text_sample import BYTES_PER_PLACE, SAMPLE_READ_BYTES, TextSample, sample_corpus

__all__ = [
    "BYTES_PER_PLACE",
    "KEPT_PREFIX",
    "MAX_DOCUMENT_BYTES",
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
