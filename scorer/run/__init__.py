"""A job: inputs through the engine into an output."""

from .progress import Progress
from .score import Summary, score_corpus, score_texts

__all__ = ["Progress", "Summary", "score_corpus", "score_texts"]
