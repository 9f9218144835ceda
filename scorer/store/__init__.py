"""Where scores are kept: a run folder, or one file."""

from .folder import RunFolder, is_run_folder
from .single_file import SUFFIXES, SingleFile

__all__ = ["SUFFIXES", "RunFolder", "SingleFile", "is_run_folder"]
