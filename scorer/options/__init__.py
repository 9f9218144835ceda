"""Every option of scoring, declared once. Nothing heavy is imported here, so `--help` stays quick."""

from .declaration import declared, documents_options, flag_name, former_settings, keywords_for
from .job import JobOptions
from .reading import FORMAT_NAMES, ReadingOptions, template_parts
from .scoring import ScoringOptions

ALL_OPTIONS = declared(ScoringOptions, ReadingOptions, JobOptions)

__all__ = [
    "ALL_OPTIONS",
    "FORMAT_NAMES",
    "JobOptions",
    "ReadingOptions",
    "ScoringOptions",
    "declared",
    "documents_options",
    "flag_name",
    "former_settings",
    "keywords_for",
    "template_parts",
]
