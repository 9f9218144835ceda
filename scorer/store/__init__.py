"""Where scores are kept: a run folder, or one file."""

from .folder import RunFolder, is_run_folder
from .ledger import Ending, FileFailure, Ledger
from .manifest import Known, Manifest
from .single_file import SUFFIXES, SingleFile

__all__ = [
    "SUFFIXES",
    "Ending",
    "FileFailure",
    "Known",
    "Ledger",
    "Manifest",
    "RunFolder",
    "SingleFile",
    "is_run_folder",
]
