"""Where scores are kept: a run folder, or one file."""

from .atomic import publish
from .folder import RunFolder, is_run_folder, read_run
from .ledger import LABEL_MARK, MARKS, REPAIR, TEXT_MARK, Ending, FileFailure, Ledger
from .manifest import Known, Manifest, severity, stopped_at_limit
from .part_file import Part
from .parts import Parts
from .selections import SELECTION_NOTE, is_selection
from .single_file import SUFFIXES, SingleFile

__all__ = [
    "LABEL_MARK",
    "MARKS",
    "REPAIR",
    "SELECTION_NOTE",
    "SUFFIXES",
    "TEXT_MARK",
    "Ending",
    "FileFailure",
    "Known",
    "Ledger",
    "Manifest",
    "Part",
    "Parts",
    "RunFolder",
    "SingleFile",
    "is_run_folder",
    "is_selection",
    "publish",
    "read_run",
    "severity",
    "stopped_at_limit",
]
