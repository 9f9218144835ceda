"""A job: it takes inputs through the engine into an output."""

from .inputs import Location, find_corpus
from .progress import Progress, ProgressMeter
from .score import Summary, score_corpus, score_texts

__all__ = ["Location", "Progress", "ProgressMeter", "Summary", "find_corpus", "score_corpus", "score_texts"]
