"""A job: inputs through the engine into an output."""

from .job import score_corpus, score_texts
from .progress import Progress
from .summary import Summary

__all__ = ["Progress", "Summary", "score_corpus", "score_texts"]
