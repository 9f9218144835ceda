"""Where scores are kept: a run folder, or one file."""

from .atomic import publish, write_atomically
from .folder import SELECTION_NOTE, RunFolder, is_run_folder, is_selection, read_run
from .ledger import (
    CHECKSUM_COLUMNS,
    LABEL_CHECKSUM,
    REPAIR_ADVICE,
    TEXT_CHECKSUM,
    FileFailure,
    Ledger,
    ReadResult,
)
from .manifest import RunManifest, StoredInput, stopped_at_limit
from .part_file import Part
from .parts import Parts
from .single_file import SUFFIXES, SingleFile

__all__ = [
    "CHECKSUM_COLUMNS",
    "LABEL_CHECKSUM",
    "REPAIR_ADVICE",
    "SELECTION_NOTE",
    "SUFFIXES",
    "TEXT_CHECKSUM",
    "FileFailure",
    "Ledger",
    "Part",
    "Parts",
    "ReadResult",
    "RunFolder",
    "RunManifest",
    "SingleFile",
    "StoredInput",
    "is_run_folder",
    "is_selection",
    "publish",
    "read_run",
    "stopped_at_limit",
    "write_atomically",
]
