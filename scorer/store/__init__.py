"""Where scores are kept: a run folder, or one file."""

from .atomic import publish
from .folder import RunFolder, is_run_folder, read_run
from .ledger import (
    CHECKSUM_COLUMNS,
    LABEL_CHECKSUM,
    REPAIR_ADVICE,
    TEXT_CHECKSUM,
    FileFailure,
    Ledger,
    ReadResult,
)
from .manifest import RunManifest, StoredInput, drift_severity, stopped_at_limit
from .part_file import Part
from .parts import Parts
from .selections import SELECTION_NOTE, is_selection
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
    "drift_severity",
    "is_run_folder",
    "is_selection",
    "publish",
    "read_run",
    "stopped_at_limit",
]
