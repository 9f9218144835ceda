"""Where scores are kept: a run folder, or one file."""

from .folder import RunFolder, is_run_folder, read_run
from .ledger import MARK, REPAIR, Ending, FileFailure, Ledger
from .manifest import Known, Manifest
from .parts import Parts
from .publishing import publish
from .selections import SELECTION_NOTE, is_selection
from .single_file import SUFFIXES, SingleFile

__all__ = [
    "MARK",
    "REPAIR",
    "SELECTION_NOTE",
    "SUFFIXES",
    "Ending",
    "FileFailure",
    "Known",
    "Ledger",
    "Manifest",
    "Parts",
    "RunFolder",
    "SingleFile",
    "is_run_folder",
    "is_selection",
    "publish",
    "read_run",
]
